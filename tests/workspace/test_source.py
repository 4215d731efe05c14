import pytest

from outlast.state.errors import UsageError
from outlast.workspace import capture_source
from tests.workspace.bench import describe, git, make_repository, write


@pytest.fixture
def source(tmp_path):
    top = tmp_path / "source"
    make_repository(top, {".gitignore": ".env\n*.log\nbuild/\n", "old.log": "", "src/a": ""})
    make_repository(top / "nested", {".gitignore": "out\n"})
    untracked = [".env", "build/x", "src/b.log", "new/b", "new/c.log", "nested/out", "nested/d.log"]
    write(top, dict.fromkeys(untracked, ""))
    return top


def copied(bench, source, with_ignored=False, exclude=()):
    capture = capture_source(source, bench.blobs, with_ignored=with_ignored, exclude=exclude)
    bench.commit(capture.staged)
    return bench.open(capture.snapshot).path


def names(top):
    files = (path.relative_to(top) for path in top.rglob("*") if path.is_file())
    return {str(path) for path in files if ".git" not in path.parts}


KEPT = {".gitignore", "old.log", "src/a", "new/b", "nested/.gitignore", "nested/d.log"}


def test_what_each_repository_ignores_is_left_out(bench, source):
    before = describe(source)
    top = copied(bench, source)

    assert names(top) == KEPT
    assert git(top, "rev-parse", "HEAD") == git(source, "rev-parse", "HEAD")
    assert describe(source) == before


def test_with_ignored_copies_everything(bench, source):
    assert describe(copied(bench, source, with_ignored=True)) == describe(source)


@pytest.mark.parametrize(("part", "kept"), [("src", {"a"}), ("new", {"b"}), ("build", {"x"})])
def test_a_directory_inside_a_repository_can_be_the_source(bench, source, part, kept):
    assert names(copied(bench, source / part)) == kept


def test_the_store_and_the_workdir_are_not_copied_into_themselves(bench, tmp_path):
    bench.open()
    write(tmp_path, {"file": ""})

    assert names(copied(bench, tmp_path, exclude=[tmp_path / "store", tmp_path / "work"])) == {
        "file"
    }


def test_inherited_git_settings_do_not_matter(bench, source, tmp_path, monkeypatch):
    other = tmp_path / "other"
    make_repository(other, {".env": ""})
    before = describe(other)
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other / ".git/index"))

    assert names(copied(bench, source)) == KEPT
    assert describe(other) == before


def test_programs_named_by_the_repository_are_not_run(bench, source, tmp_path):
    git(source, "config", "core.fsmonitor", f"touch {tmp_path}/ran; false")
    copied(bench, source)

    assert not (tmp_path / "ran").exists()


def test_ignored_files_are_not_copied_just_because_git_fails(bench, source):
    (source / ".git/index").write_text("damaged" * 20)

    with pytest.raises(UsageError, match="--with-ignored"):
        copied(bench, source)


@pytest.mark.parametrize(("name", "why"), [("gone", "does not exist"), (".env", "not a directory")])
def test_a_source_must_be_a_directory(bench, source, name, why):
    with pytest.raises(UsageError, match=why):
        copied(bench, source / name)
