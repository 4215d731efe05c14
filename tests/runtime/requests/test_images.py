import io
import os
import subprocess
import sys
import tarfile

import pytest

import outlast
from bootstrap.packages import find
from outlast.workspace import images
from tests.support.sandboxes import make_tiny_root, needs_oci, require
from tests.support.world import needs_sandbox

pytestmark = needs_sandbox


@outlast.task
async def commands(*, texts: list[str]):
    return [(result := await outlast.shell(text)).stdout + result.stderr for text in texts]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "SETTLED_NS", 0)
    return make_tiny_root(tmp_path / "root")


def as_tar(root, *extra, name="root.tar"):
    with tarfile.open(path := root.with_name(name), "w:gz" if "gz" in name else "w") as tar:
        tar.add(root, ".")
        for member in extra:
            tar.addfile(member, io.BytesIO())
    return path


def as_layout(tar, *config):
    layout = tar.with_name("layout")
    image = "--image", f"{layout}:tag"
    steps = ("init", "--layout", layout), ("new", *image), ("raw", "add-layer", *image, tar)
    for step in (*steps, ("config", *image, "--config.env", "FROM_IMAGE=yes", *config)):
        subprocess.run([find("umoci"), *step], check=True)
    return f"oci:{layout}:tag"


def as_docker_archive(tar):
    archive = f"docker-archive:{tar.with_name('saved.tar')}"
    subprocess.run([find("skopeo"), "copy", "--quiet", as_layout(tar), archive], check=True)
    return archive


FORMS = [
    pytest.param(lambda root: root, id="directory"),
    pytest.param(lambda root: as_tar(root, name="root.tar.gz"), id="tar"),
    pytest.param(lambda root: as_layout(as_tar(root)), id="oci", marks=needs_oci),
    pytest.param(lambda root: as_docker_archive(as_tar(root)), id="docker", marks=needs_oci),
]


@pytest.mark.parametrize("form", FORMS)
def test_an_image_is_unpacked_once_for_all_runs_and_never_changed(here, root, form, monkeypatch):
    image, job = (
        form(root),
        commands(texts=["ls /bin/ls /new; rm /bin/ls; touch /new; echo $FROM_IMAGE"]),
    )
    [first] = here.run(job, "first", image=image)
    monkeypatch.setattr(images, "_capture", None)

    assert here.run(job, "second", image=image) == [first]
    assert first.startswith("/bin/ls\n" + ("yes" if isinstance(image, str) else "\n"))
    assert ((root / "bin/ls").exists(), (root / "new").exists()) == (True, False)
    assert here.state("second").image == str(image)


KILLED_WHILE_UNPACKING = """
import os, sys, outlast
from outlast.workspace import images

images._check_shell = lambda root: os.kill(os.getpid(), 9)
outlast.run(outlast.task(lambda: None, name="idle")(), image=sys.argv[1])
"""


def test_what_a_killed_process_had_unpacked_is_deleted_by_the_next(root, tmp_path):
    command = [sys.executable, "-c", KILLED_WHILE_UNPACKING, as_tar(root)]
    env = os.environ | {"OUTLAST_WORKDIR": "work"}
    for _ in range(2):
        assert subprocess.run(command, cwd=tmp_path, env=env).returncode == -9

    assert len([*tmp_path.glob("work/**/bin/ls")]) == 1


def test_an_image_that_has_changed_or_been_freed_is_read_again(here, root):
    job = commands(texts=["cat /version"])
    for version in "12":
        (root / "version").write_text(version)
        assert here.run(job, version, image=root) == [version]
    with outlast.sync.connect(here.store) as client:
        client.gc(keep=1)

    assert here.run(job, "3", image=root) == ["2"]


@pytest.mark.stores
@pytest.mark.parametrize("backend", ["bubblewrap", "gvisor"])
def test_the_root_is_checkpointed_and_stays_out_of_files(
    here, root, tmp_path, monkeypatch, backend
):
    monkeypatch.setenv("OUTLAST_SANDBOX", require(backend))

    @outlast.task
    async def install():
        await outlast.shell("mkdir /opt; echo 1 >/opt/tool; chown 7:7 /opt/tool && touch mine")
        here.crash_once()
        return (await outlast.shell("cat /opt/tool; id -u")).stdout

    here.run_to_crash(install(), image=root)
    monkeypatch.setenv("OUTLAST_WORKDIR", str(tmp_path / "another machine"))

    assert here.run(install()) == "1\n0\n"
    here.do("files", tmp_path / "out")
    assert (os.listdir(tmp_path / "out"), here.state().workspace.files) == (["mine"], 1)


def test_a_child_and_a_later_generation_have_the_root_as_it_then_was(here, root):
    @outlast.task
    async def parent(again: bool = False):
        if not again:
            await outlast.shell("echo parent >/note")
            await outlast.continue_with(parent(again=True))
        child = await outlast.spawn(commands(texts=["cat /note; echo child >/note"]))
        return await child.result(), (await outlast.shell("cat /note")).stdout

    assert here.run(parent(), image=root) == [["parent\n"], "parent\n"]


def test_a_root_moves_with_an_export(here, root, tmp_path):
    job = commands(texts=["echo kept >/note", "cat /note"])
    here.run(job, image=root)
    here.do("export", tmp_path / "archive")
    with outlast.sync.connect(tmp_path / "other") as client:
        client.import_(tmp_path / "archive").rewind(1)

        assert client.run(job, "r") == ["", "kept\n"]


@pytest.mark.parametrize("backend", ["bubblewrap", "gvisor"])
def test_no_symlink_in_a_root_leads_a_mount_outside_it(here, root, tmp_path, monkeypatch, backend):
    monkeypatch.setenv("OUTLAST_SANDBOX", require(backend))
    (outside := tmp_path / "outside").mkdir()
    for name in "home", "var", "etc", "workspace":
        (root / name).symlink_to(f"/oldroot{outside}" if name == "home" else outside)

    assert here.run(commands(texts=["touch ~/a b /var/tmp/c"]), image=root) == [""]
    assert not os.listdir(outside)


def escaping(kind):
    member = tarfile.TarInfo("../escaped" if kind == "name" else "link")
    if kind == "link":
        member.type, member.linkname = tarfile.LNKTYPE, "a/../../escaped"
    return member


def truncated(path):
    os.truncate(path, path.stat().st_size // 2)
    return path


def damaged_layer(root):
    reference = as_layout(as_tar(root))
    truncated(max(root.parent.glob("layout/blobs/*/*"), key=lambda path: path.stat().st_size))
    return reference


def for_another_processor(root):
    with (root / "bin/bash").open("r+b") as shell:
        shell.seek(18)
        shell.write(b"\x16\x00")
    return root


def oci(make, why):
    return pytest.param(make, why, marks=needs_oci)


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda root: root / "absent", "no such file"),
        (lambda root: root / "bin/ls", "not a tar file"),
        (lambda root: truncated(as_tar(root)), "damaged"),
        (lambda root: truncated(as_tar(root, name="root.tgz")), "damaged"),
        (lambda root: as_tar(root, escaping("name")), "outside its root"),
        (lambda root: as_tar(root, escaping("link")), "outside its root"),
        (lambda root: root / "bin", "no /bin/sh"),
        (for_another_processor, "another processor"),
        oci(lambda root: f"oci:{root}:absent", "missing or damaged"),
        oci(damaged_layer, "missing or damaged"),
        oci(lambda root: as_layout(as_tar(root, escaping("name"))), "outside its root"),
        oci(lambda root: as_layout(as_tar(root), "--architecture", "s390x"), "for linux/s390x"),
        oci(
            lambda root: as_docker_archive(as_tar(root)).partition(":")[2],
            "Name it as docker-archive:",
        ),
    ],
)
def test_a_bad_image_is_refused_with_its_cause_and_leaves_nothing(here, root, make, why):
    with outlast.sync.connect(here.store) as client:
        with pytest.raises(outlast.UsageError, match=f"Cannot use the image .*{why}"):
            client.start(commands(texts=[]), image=make(root))
        assert client.list() == []
    assert [*here.store.glob("packs/*"), *here.store.glob("work/*")] == []
    assert not [*root.parent.rglob("escaped")]


@pytest.mark.parametrize(
    ("sandbox", "options", "why"),
    [
        ("none", {"image": "."}, "needs a sandbox"),
        ("bubblewrap", {"image": ".", "ram": "call"}, "--sandbox gvisor"),
        ("gvisor", {"ram": "pause"}, "--image"),
        ("gvisor", {"image": ".", "ram": "always"}, "pause or call"),
    ],
)
def test_options_that_do_not_go_together_are_refused(here, monkeypatch, sandbox, options, why):
    monkeypatch.setenv("OUTLAST_SANDBOX", sandbox)
    with pytest.raises(outlast.UsageError, match=why):
        here.run(commands(texts=[]), **options)
