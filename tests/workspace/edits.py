"""Seeded random changes to a real tree."""

import mmap
import os
import shutil

NAMES = ["a", "b", "c.txt", "two words", "é", 'q"\\\t\n', "-x", os.fsdecode(b"\xff\xfe")]
LINES = [b"one\n", b"two\r\n", b"\n", b"-- a\n", b"\\ x\n", b"cr\ronly", b"\xe9 \n", b"no end"]


def edit(rng, top, times, elsewhere=()):
    """`elsewhere` has directories that links and moves may also reach."""
    for _ in range(times):
        paths = sorted(top.rglob("*"))
        directories = [top, *(p for p in paths if p.is_dir() and not p.is_symlink())]
        files = [p for p in paths if p.is_file() and not p.is_symlink()]
        target = rng.choice(directories) / rng.choice(NAMES)
        if elsewhere and rng.random() < 0.4:
            _across(rng, paths, target, rng.choice([top, *elsewhere]))
        elif files and rng.random() < 0.45:
            rng.choice([_overwrite, _append, _chmod, _touch, _link, _move])(
                rng, rng.choice(files), target
            )
        else:
            _clear(target)
            rng.choice([_text, _text, _binary, _sparse, _directory, _symlink, _nothing])(
                rng, target
            )


def _across(rng, paths, target, other):
    """Links and moves between two trees, and writes that show in neither's directories."""
    here, there = rng.choice([*paths, target]), other / rng.choice(NAMES)
    source, target = rng.choice([(here, there), (there, target), (here, target)])
    if source.is_file() and not source.is_symlink():
        rng.choice([_link, _link, _move, _replace, _append, _map, _write_through_a_link])(
            rng, source, target
        )
    elif source.is_dir() and source not in (target, *target.parents):
        _move(rng, source, target)
    elif not os.path.lexists(target):
        target.mkdir()


def _replace(rng, path, target):
    if not target.is_dir():
        path.replace(target)


def _map(rng, path, _):
    if path.stat().st_size:
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            memory[0] = rng.randrange(256)


def _write_through_a_link(rng, path, target):
    if not os.path.lexists(target):
        os.link(path, target)
        _overwrite(rng, target, None)
        target.unlink()


def _clear(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _text(rng, path):
    path.write_bytes(b"".join(rng.choices(LINES, k=rng.randrange(12))))


def _binary(rng, path):
    path.write_bytes(b"\0" + rng.randbytes(rng.choice([0, 51, 65535, 65536, 200_000])))


def _sparse(rng, path):
    with path.open("wb") as file:
        file.seek(rng.randrange(300_000))
        file.write(b"x")
        file.truncate(rng.choice([65536, 131072, 400_001]))


def _directory(rng, path):
    path.mkdir(rng.choice([0o700, 0o755]))


def _symlink(rng, path):
    path.symlink_to(rng.choice(["a", "b/a", "/nowhere", "odd\nplace"]))


def _nothing(rng, path):
    pass


def _overwrite(rng, path, _):
    """Leaves the size and the modification time as they were."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(rng.randrange(status.st_size + 1) // 2)
        file.write(rng.randbytes(min(1, status.st_size)))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _append(rng, path, _):
    with path.open("ab") as file:
        file.write(rng.choice(LINES))


def _chmod(rng, path, _):
    path.chmod(rng.choice([0o600, 0o644, 0o755]))


def _touch(rng, path, _):
    os.utime(path, ns=(0, rng.randrange(-(10**18), 4 * 10**18)))


def _link(rng, path, target):
    if not os.path.lexists(target):
        os.link(path, target)


def _move(rng, path, target):
    if not os.path.lexists(target):
        path.rename(target)
