"""`--source` and `--patch` on real repositories, of each layout and with each conversion."""

import shutil
from contextlib import closing

import pytest

from outlast.cli.handing_back import APPLY_EXACTLY
from outlast.workspace import capture_source, patch
from tests.sandbox.conftest import Machine
from tests.support.servers import program
from tests.support.world import needs_sandbox
from tests.workspace.bench import describe, git, make_repository, write
from tests.workspace.test_patch import as_git_sees

LOCAL = ("-c", "protocol.file.allow=always")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The user's home directory, with every repository of theirs."""
    (home := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return home


def opened(bench, source, with_ignored=False):
    capture = capture_source(source, bench.blobs, with_ignored=with_ignored, exclude=())
    bench.commit(capture.staged)
    assert bench.damaged(capture.snapshot.digest) == {}
    return bench.open(capture.snapshot), capture


# Layouts. Each makes a checkout of `home/main`, and returns it.


def linked_worktree(home):
    git(home / "main", "worktree", "add", "-b", "feature", "../linked")
    git(home / "linked", "commit", "--allow-empty", "-m", "Ahead of main")
    return home / "linked"


def sparse_worktree_of_a_bare_repository(home):
    git(home, "clone", "--bare", "main", "bare")
    git(home / "bare", "worktree", "add", "--detach", "../linked")
    git(home / "linked", "sparse-checkout", "set", "elsewhere")
    return home / "linked"


def with_submodule(home):
    make_repository(home / "library", {"a": "library"})
    git(home / "main", *LOCAL, "submodule", "add", home / "library", "sub")
    git(home / "main", "commit", "-m", "Add the library")
    return home / "main"


def submodule_alone(home):
    return with_submodule(home) / "sub"


def linked_worktree_with_submodule(home):
    with_submodule(home)
    git(linked_worktree(home), *LOCAL, "submodule", "update", "--init")
    return home / "linked"


def with_a_worktree_inside(home):
    linked_worktree(home)
    git(home / "main", "worktree", "add", "inside")
    write(home, {"main/.git/info/exclude": "/inside/a"})
    return home / "main"


def separate_git_directory(home):
    git(home, "clone", "--separate-git-dir", "kept", "main", "clone")
    return home / "clone"


def borrowing_twice(home):
    git(home, "clone", "--shared", "main", "first")
    git(home, "clone", "--shared", "first", "second")
    return home / "second"


def symlinked_parts(home):
    git(home, "clone", "main", "clone")
    for name in ("objects", "refs"):
        shutil.rmtree(home / "clone/.git" / name)
        (home / "clone/.git" / name).symlink_to(home / "main/.git" / name)
    return home / "clone"


def symlinked_git_directory(home):
    (home / "main/.git").rename(home / "kept")
    (home / "main/.git").symlink_to("../kept")
    return home / "main"


def absolute_work_tree(home):
    git(home / "main", "config", "core.worktree", home / "main")
    return home / "main"


def sha256_worktree(home):
    shutil.rmtree(home / "main/.git")
    git(home / "main", "init", "--object-format=sha256")
    git(home / "main", "add", ".")
    git(home / "main", "commit", "-m", "Start")
    return linked_worktree(home)


LAYOUTS = [
    *(linked_worktree, sparse_worktree_of_a_bare_repository, with_submodule, submodule_alone),
    *(linked_worktree_with_submodule, with_a_worktree_inside, separate_git_directory),
    *(borrowing_twice, symlinked_parts, symlinked_git_directory, absolute_work_tree),
    sha256_worktree,
]
LOOK = "git status --short --branch --ignored && git log --format=%H && git ls-files --stage"
WORK = (
    "git fsck && git worktree prune && git checkout -b new && echo more >>a && "
    "git -c user.name=A -c user.email=a@example.com commit -am More && git gc && git clean -ffdx"
)


def run(copy, command, sandbox):
    with closing(Machine(sandbox, copy)) as machine:
        return machine.run(command)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sandbox", [pytest.param("bubblewrap", marks=needs_sandbox), "none"])
def test_git_works_in_the_copy_and_leaves_the_users_repositories(bench, home, layout, sandbox):
    make_repository(home / "main", {"a": "one\n", "src/b": "two\n"})
    source = layout(home)
    write(source, {"a": "staged\n"})
    git(source, "add", "a")
    checkouts = sorted((path.parent for path in source.rglob(".git")), reverse=True)
    looks = [git(place, "-c", f"alias.look=!{LOOK}", "look").decode() for place in checkouts]
    before = describe(home)

    copy, capture = opened(bench, source)

    places = [place.relative_to(source) for place in checkouts]
    assert [run(copy, f"cd {place} && {LOOK}", sandbox).stdout for place in places] == looks
    for place in places:
        result = run(copy, f"cd {place} && {WORK}", sandbox)
        assert result.exit_code == 0, result.stderr
    assert (describe(home), capture.skipped) == (before, [])


def test_a_worktrees_ignore_rules_count_for_the_source_and_the_patch(bench, home):
    make_repository(home / "main", {"a": "", ".git/info/exclude": "*.key"})
    write(source := linked_worktree(home), {"old.key": ""})
    copy, capture = opened(bench, source)
    write(copy.path, {"new.key": ""})

    assert not (copy.path / "old.key").exists()
    assert not list(patch(bench.blobs, capture.snapshot, bench.checkpoint(copy)))


@pytest.mark.parametrize("why", ["missing", "reftable"])
def test_a_repository_that_cannot_be_copied_is_named_and_not_pointed_to(bench, home, why):
    make_repository(home / "main", {"a": ""})
    source = linked_worktree(home)
    shutil.rmtree(home / "main") if why == "missing" else (home / "main/.git/reftable").mkdir()

    copy, capture = opened(bench, source, with_ignored=True)

    assert [path.name for path in copy.path.iterdir()] == ["a"]
    assert [name.startswith(".git (") and why in name for name in capture.skipped] == [True]


def test_only_what_is_gits_is_copied_from_outside(bench, home):
    make_repository(source := home / "main", {"a": ""})
    write(home, {"private/key": "", "main/.git/objects/info/alternates": str(home / "private")})
    write(source, {"sub/.git": "gitdir: ../../private"})
    (source / ".git/lfs").symlink_to(home / "private")

    assert not list(opened(bench, source)[0].path.rglob("key"))


ROT13 = "tr a-zA-Z n-za-mN-ZA-M"
LFS = {"filter.lfs.process": "git-lfs filter-process", "filter.lfs.required": "true"}
# The attributes, the user's own settings, the repository's settings, and a text file's encoding.
CONVERSIONS = {
    "lfs": ("*.dat filter=lfs -text", LFS, {}, "utf-8"),
    "filter": ("*.dat filter=x", {}, {"filter.x.clean": ROT13, "filter.x.smudge": ROT13}, "utf-8"),
    "encoding": ("lf.dat working-tree-encoding=UTF-16", {}, {}, "utf-16"),
    "legacy encoding": ("lf.dat working-tree-encoding=SHIFT-JIS", {}, {}, "shift_jis"),
    "eol": ("*.dat text eol=crlf", {}, {}, "utf-8"),
    "autocrlf": ("", {"core.autocrlf": "true"}, {}, "utf-8"),
    "autocrlf input": ("", {"core.autocrlf": "input"}, {}, "utf-8"),
    "own attributes": ("", {"core.attributesFile": "~/attributes"}, {}, "utf-8"),
    "whitespace": ("", {"apply.whitespace": "fix"}, {}, "utf-8"),
    "sha256": ("", {}, {}, "utf-8"),
}


def files(text, encoding):
    crlf = text.replace("\n", "\r\n")
    return {"lf.dat": text.encode(encoding), "crlf.dat": crlf, "binary.dat": "\0" + text}


def converting_repository(home, name):
    attributes, own, local, encoding = CONVERSIONS[name]
    if name == "lfs":
        program("git-lfs")
    write(home, {"attributes": "*.dat text eol=crlf", "main/.gitattributes": attributes})
    write(source := home / "main", files("one\n二\n", encoding) | {"gone.dat": "gone\n"})
    git(source, "init", f"--object-format={'sha256' if name == 'sha256' else 'sha1'}")
    for scope, settings in {"--global": own, "--local": local}.items():
        for key, value in settings.items():
            git(source, "config", scope, key, value, home=home)
    git(source, "add", ".", home=home)
    git(source, "commit", "-m", "Start", home=home)
    return source


def outside_git(top):
    return {name: file for name, file in as_git_sees(top).items() if not name.startswith(".git/")}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_the_patch_applies_exactly_whatever_git_would_convert(bench, home, name):
    copy, capture = opened(bench, source := converting_repository(home, name))
    write(copy.path, files("one\n二\nthree \n", CONVERSIONS[name][3]) | {"new.dat": "new\n"})
    (copy.path / "gone.dat").unlink()
    text = b"".join(patch(bench.blobs, capture.snapshot, bench.checkpoint(copy)))

    git(source, *APPLY_EXACTLY.split(), input=text, home=home)

    assert outside_git(source) == outside_git(copy.path)


@pytest.mark.parametrize("layout", [with_submodule, linked_worktree_with_submodule])
def test_the_patch_reaches_into_submodules(bench, home, layout):
    make_repository(home / "main", {"a": "one\n"})
    copy, capture = opened(bench, source := layout(home))
    write(copy.path, {"a": "top\n", "sub/a": "edited\n", "sub/new": b"\0"})
    text = b"".join(patch(bench.blobs, capture.snapshot, bench.checkpoint(copy)))

    git(source, *APPLY_EXACTLY.split(), input=text)

    assert git(source, "status", "--short") == b" M a\n m sub\n"
    assert git(source / "sub", "status", "--short") == b" M a\n?? new\n"


@pytest.mark.parametrize("name", ["lfs", "autocrlf"])
def test_git_in_the_copy_converts_as_the_users_own_settings_say(bench, home, name):
    git(converting_repository(home, name), "worktree", "add", "../linked", home=home)
    copy, _ = opened(bench, home / "linked")
    for file in copy.path.glob("*.dat"):
        file.unlink()

    git(copy.path, "checkout", ".")

    assert outside_git(copy.path) | {".git": 0} == outside_git(home / "linked") | {".git": 0}
