import asyncio
import gzip
import io
import random

import httpx
import pytest
from e2b import AsyncSandbox, FileNotFoundException, FileType, InvalidArgumentException

from outlast.e2b.files import MAX_UPLOAD
from outlast.supervisor.files import open_regular


@pytest.mark.parametrize("options", [{}, {"gzip": True}, {"use_octet_stream": True}], ids=str)
def test_a_file_comes_back_as_it_was_written(sandbox, options):
    data = random.Random(0).randbytes(3 << 20)

    assert sandbox.files.write("new/é x", data, **options).path == "/home/user/new/é x"
    assert sandbox.files.read("~/new/é x", format="bytes") == data
    sandbox.files.write("new/é x", io.BytesIO(b"short"))
    assert sandbox.files.read("/home/user/new/é x") == "short"


@pytest.mark.parametrize("name", ['a"b', "a%22b", "a\nb", "a%0Ab", "c:\\d"])
def test_a_name_that_a_form_cannot_carry_is_refused_there_and_exact_elsewhere(sandbox, name):
    files = [{"path": "50%20 off", "data": ""}, {"path": name, "data": "x"}]

    with pytest.raises(InvalidArgumentException, match="use_octet_stream"):
        sandbox.files.write_files(files)
    assert not sandbox.files.exists("50%20 off")
    assert sandbox.files.write(name, "alone").name == name
    sandbox.files.write_files(files, use_octet_stream=True)
    assert {one.name for one in sandbox.files.list("~")} == {"50%20 off", name, "from-the-image"}
    assert sandbox.files.read(name) == "x"


def test_files_are_listed_moved_and_removed(sandbox):
    files = sandbox.files
    files.write_files([{"path": "d/b", "data": "12"}, {"path": "d/a/c", "data": ""}])
    assert (files.make_dir("d/e"), files.make_dir("d/e")) == (True, False)
    assert [(one.name, one.type) for one in files.list("d", depth=2)] == [
        *[("a", FileType.DIR), ("c", FileType.FILE), ("b", FileType.FILE), ("e", FileType.DIR)]
    ]

    assert (files.rename("d/b", "/tmp/b").size, files.exists("d/b")) == (2, False)
    files.remove("d")
    with pytest.raises(FileNotFoundException):
        files.read("d/a/c")
    with pytest.raises(InvalidArgumentException, match="not a regular file"):
        files.read("/dev/zero")


def test_a_watch_reports_changes_to_those_who_poll_and_those_who_listen(sandbox):
    async def listen():
        heard, same = asyncio.Queue(), await AsyncSandbox.connect(sandbox.sandbox_id)
        watch = await same.files.watch_dir("d", heard.put_nowait, recursive=True)
        await same.files.make_dir("d/e")
        await same.commands.run("touch d/e/f; rm d/e/f")
        events = [await heard.get()]
        while events[-1].type.value != "remove":
            events.append(await heard.get())
        await watch.stop()
        return events

    sandbox.files.make_dir("d")
    polled = sandbox.files.watch_dir("d", recursive=True)
    for events in asyncio.run(listen()), polled.get_new_events():
        changes = [(one.name, one.type.value) for one in events if one.type.value != "chmod"]
        assert changes == [("e", "create"), ("e/f", "create"), ("e/f", "remove")]


def test_a_signed_url_does_only_what_it_was_signed_for(sandbox):
    assert httpx.post(sandbox.upload_url("a"), files={"file": b"<script>"}).status_code == 200
    url = sandbox.download_url("a", use_signature_expiration=60)
    reply = httpx.get(url)

    assert (reply.text, reply.headers["content-disposition"]) == ("<script>", "attachment")
    assert httpx.get(url.replace("path=a", "path=b")).status_code == 401
    assert httpx.post(url, content=b"other").status_code == 401
    assert httpx.get(sandbox.download_url("a", use_signature_expiration=-9)).status_code == 401


def test_an_upload_that_is_too_large_or_cut_short_changes_nothing(server, sandbox):
    sandbox.files.write("a", "kept")
    zipped = {"Content-Encoding": "gzip"}
    bomb = gzip.compress(bytes(16 << 20)) * (MAX_UPLOAD // (16 << 20) + 1)

    assert (
        server.request(sandbox, "POST", "/files?path=a", content=bomb, headers=zipped).status_code
        == 413
    )
    assert (
        server.request(
            sandbox, "POST", "/files?path=a", content=bomb[:99], headers=zipped
        ).status_code
        == 400
    )
    assert sandbox.files.read("a") == "kept"


def test_a_file_with_no_room_for_its_new_content_is_left_as_it_was(tmp_path):
    (path := tmp_path / "a").write_text("kept")

    with pytest.raises(OSError, match=r"No space|too large"):
        open_regular(str(path), to_write=True, size=1 << 60)
    assert path.read_text() == "kept"


def test_a_listing_that_is_too_large_is_refused_and_ends_no_process(sandbox):
    cat = sandbox.commands.run("cat", background=True, stdin=True)
    deep = "/tmp/" + "/".join(["é" * 120] * 14)
    sandbox.files.make_dir(deep)
    sandbox.commands.run("for n in {1..2000}; do : >$n; done", cwd=deep)

    with pytest.raises(InvalidArgumentException, match="Ask for less"):
        sandbox.files.list(deep)
    assert [process.pid for process in sandbox.commands.list()] == [cat.pid]
