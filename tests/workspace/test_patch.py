import random
import stat

import pytest

from outlast.state.errors import UsageError
from outlast.workspace import line_diff, patch, write_files
from tests.support.seeds import seeds
from tests.workspace.bench import describe, git, write
from tests.workspace.edits import edit


def as_git_sees(top):
    return {
        name: (int(mode, 8) & (0o170000 | stat.S_IXUSR), content)
        for name, (mode, _, content, _) in describe(top).items()
        if content is not None
    }


def patched(bench, before, after):
    original = bench.root / "original"
    write_files(bench.blobs, before, original)
    git(original, "apply", "--allow-empty", input=b"".join(patch(bench.blobs, before, after)))
    return as_git_sees(original)


# Some later seeds make the two changes that `git apply` cannot: see docs/reference/workspaces.md.
@pytest.mark.long
@pytest.mark.parametrize("seed", seeds(60, in_ci=15))
def test_git_applies_the_patch_for_random_edits(bench, seed):
    rng = random.Random(seed)
    copy = bench.open()
    edit(rng, copy.path, 20)
    before = bench.checkpoint(copy)
    edit(rng, copy.path, 20)

    assert patched(bench, before, bench.checkpoint(copy)) == as_git_sees(copy.path)


def test_new_litter_is_left_out_but_edits_to_ignored_files_are_not(bench):
    copy = bench.open()
    rules = {".gitignore": "*.log\n!keep.log\nbuild/\n!\n", "sub/.gitignore": "/here\n!sub.log"}
    write(copy.path, {**rules, "tracked.log": "old"})
    before = bench.checkpoint(copy)
    wanted = ["tracked.log", "keep.log", "here", "sub/sub.log", "sub/deep/here", "sub/build"]
    litter = ["a.log", "build/keep.log", "sub/here", "p/__pycache__/m.pyc", "p/.git/HEAD", "own"]
    write(copy.path, dict.fromkeys(wanted + litter, "new") | {".git/info/exclude": "own"})

    files = patched(bench, before, bench.checkpoint(copy))
    assert set(files) == {*rules, *wanted}
    assert files["tracked.log"][1] == b"new"


def test_rules_saved_with_a_byte_order_mark_and_windows_line_ends_count(bench):
    copy = bench.open()
    (copy.path / ".gitignore").write_bytes(b"\xef\xbb\xbf.env\r\n*.log\r\n")
    before = bench.checkpoint(copy)
    write(copy.path, dict.fromkeys([".env", "a.log", "wanted"], "new"))

    assert set(patched(bench, before, bench.checkpoint(copy))) == {".gitignore", "wanted"}


def test_files_too_large_for_git_are_refused_before_any_is_read(bench):
    copy = bench.open()
    for name, size in {"disk.img": 700 << 20, "other": 600 << 20}.items():
        with (copy.path / name).open("wb") as file:
            file.truncate(size)
    before = bench.checkpoint(copy)
    (copy.path / "disk.img").chmod(0o755)

    for ends in ((None, before), (before, None)):
        with pytest.raises(UsageError, match=r"largest is disk\.img.*outlast files"):
            patch(bench.blobs, *ends)
    assert b"new mode 100755" in b"".join(patch(bench.blobs, before, bench.checkpoint(copy)))


def test_a_long_file_with_many_changes_is_compared_in_a_bounded_number_of_steps(bench, monkeypatch):
    monkeypatch.setattr(line_diff, "MAX_STEPS", 200_000)
    copy = bench.open()
    write(copy.path, {"table": "".join(f"{n}\n" for n in range(40_000))})
    before = bench.checkpoint(copy)
    write(copy.path, {"table": "".join(f"{n}{'x' * (n % 2)}\n" for n in range(40_000))})

    assert patched(bench, before, bench.checkpoint(copy)) == as_git_sees(copy.path)
