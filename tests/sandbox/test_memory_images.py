import random

import pytest

from outlast.sandbox import memory_images
from outlast.sandbox.memory_images import PAGE, MemoryImages
from outlast.state.errors import BlobsDropped
from outlast.store import staging
from tests.workspace.bench import write


@pytest.fixture
def save(bench, monkeypatch, tmp_path_factory):
    """Stores an image with these files. Returns it, with the bytes that it added."""
    monkeypatch.setattr(staging.Staged, "rely_on", lambda *_: None)  # The bench has no journal.

    def save(images, files):
        write(directory := tmp_path_factory.mktemp("image"), files)
        before, (image, staged) = bench.stored(), images.stage(directory)
        bench.commit(staged)
        images.committed(image)
        return image, bench.stored() - before

    return save


def read(images, image, directory):
    directory.mkdir()
    images.write(image, directory)
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_an_image_adds_only_its_new_pages_even_on_another_worker(bench, save, tmp_path):
    chance, first = random.Random(0), MemoryImages(bench.blobs)
    pages = [chance.randbytes(PAGE) for _ in range(2000)]
    files = {"pages": b"".join(pages) + bytes(50 * PAGE), "state": b"odd", "empty": b""}
    image, _ = save(first, files)
    second = MemoryImages(bench.blobs)
    assert read(second, image, tmp_path / "a") == files

    for place in chance.sample(range(2000), 20):
        pages.insert(place, chance.randbytes(PAGE))
    files["pages"] = b"".join(pages)
    for name, images in {"b": first, "c": second}.items():
        image, added = save(images, files)

        assert added < 25 * PAGE
        assert read(MemoryImages(bench.blobs), image, tmp_path / name) == files
        assert not bench.damaged(image.digest)


def test_a_chunk_that_is_hardly_used_is_let_go(bench, save):
    pages, images = random.Random(0).randbytes(2560 * PAGE), MemoryImages(bench.blobs)
    few = {"pages": b"".join(pages[at : at + PAGE] for at in range(0, len(pages), 100 * PAGE))}
    sizes = [save(images, files)[0].size for files in ({"pages": pages}, few, few)]

    assert sizes[2] < sizes[1] / 10


def test_pages_that_were_taken_for_each_other_are_never_restored(
    bench, save, tmp_path, monkeypatch
):
    monkeypatch.setattr(memory_images, "hash", lambda page: page[0], raising=False)
    images = MemoryImages(bench.blobs)
    image, _ = save(images, {"pages": b"ab".ljust(PAGE) + b"ac".ljust(PAGE)})

    with pytest.raises(ValueError, match="not what was saved"):
        read(images, image, tmp_path / "out")


def test_an_image_is_refused_if_no_run_keeps_the_one_that_it_builds_on(bench, tmp_path):
    write(tmp_path / "image", {"pages": b"a" * PAGE})
    images = MemoryImages(bench.blobs)
    images.committed(images.stage(tmp_path / "image")[0])

    with pytest.raises(BlobsDropped):
        bench.commit(images.stage(tmp_path / "image")[1])
    image, staged = images.stage(tmp_path / "image")
    bench.commit(staged)
    assert read(images, image, tmp_path / "out") == {"pages": b"a" * PAGE}
