"""Every file tool edits text exactly, or refuses."""

import codecs
import random
from contextlib import suppress

import pytest
from agents import ApplyPatchOperation
from pydantic_ai import ToolFailed

import outlast
from outlast.agent.files import edit_file, write_file
from outlast.integrations import deepagents, openai_agents
from outlast.integrations._common.text_files import NotExact, TextFile

REFUSED = None
JAPANESE, RUSSIAN = "# 表示\nx = 1\n".encode("shift_jis"), "# Привет\nx = 1\n".encode("cp1251")
# The first two of its bytes are also valid UTF-8.
AMBIGUOUS = "# ﾃｩ 表\nx = 1\n".encode("shift_jis")
# A file, what replaces its line `x = 1`, and the file afterwards.
CASES = {
    "mixed ends": (b"a\r\nb\nx = 1\r\n\nc\r\n", "y\nz", b"a\r\nb\ny\r\nz\r\n\nc\r\n"),
    "mostly crlf": (b"a\r\nx = 1\nb\r\n", "y\nz", b"a\r\ny\nz\nb\r\n"),
    "cr alone": (b"a\rx = 1\rb\r", "y\nz", b"a\ry\rz\rb\r"),
    "doubled cr": (b"a\r\r\nx = 1\nb", "y", b"a\r\r\ny\nb"),
    "no last end": (b"a\r\nx = 1", "y\nz", b"a\r\ny\r\nz"),
    "mark": (codecs.BOM_UTF8 + b"x = 1\n", "é", "é\n".encode("utf-8-sig")),
    "utf-16": ("x = 1\r\n".encode("utf-16"), "é\nz", "é\r\nz\r\n".encode("utf-16")),
    "ascii in shift-jis": (JAPANESE, "y", JAPANESE.replace(b"x = 1", b"y")),
    "accent in shift-jis": (JAPANESE, "é", REFUSED),
    "accent in nearly utf-8": (AMBIGUOUS, "é", REFUSED),
    "accent in cp1251": (RUSSIAN, "é", REFUSED),
    "late legacy byte": (b"x = 1\n" + b"#\n" * 9000 + b"\xe9\n", "ü", REFUSED),
    "declared": (b"# coding: latin-1\nx = 1\n", "é", REFUSED),
    "declared utf-8": (b"# coding: utf-8\nx = 1\n", "é", "# coding: utf-8\né\n".encode()),
}


def whole(data, new):
    return TextFile.decode(data).text.replace("x = 1", new)


async def built_in_edit(name, data, new):
    with suppress(ToolFailed):
        return await edit_file(name, "x = 1", new)


async def built_in_write(name, data, new):
    with suppress(ToolFailed):
        return await write_file(name, whole(data, new))


async def apply_patch(name, data, new):
    diff = "@@\n-x = 1\n" + "".join(f"+{line}\n" for line in new.split("\n"))
    with suppress(ValueError):
        operation = ApplyPatchOperation("update_file", name, diff)
        return (await openai_agents.Workspace().update_file(operation)).output


@outlast.step(workspace=True)
async def deep_agents_edit(name: str, data: bytes, new: str) -> str | None:
    return (await deepagents.Workspace().aedit(f"/workspace/{name}", "x = 1", new)).path


@outlast.step(workspace=True)
async def deep_agents_write(name: str, data: bytes, new: str) -> str | None:
    return (await deepagents.Workspace().awrite(f"/workspace/{name}", whole(data, new))).path


@pytest.mark.parametrize(
    "tool", [built_in_edit, built_in_write, apply_patch, deep_agents_edit, deep_agents_write]
)
def test_each_tool_changes_only_what_it_was_asked_to_or_refuses(tmp_path, tool):
    @outlast.step(workspace=True)
    def read(name: str) -> bytes:
        return (outlast.workspace() / name).read_bytes()

    @outlast.task
    async def edit_all() -> dict[str, tuple[bool, bytes]]:
        return {
            name: (bool(await tool(name, data, new)), read(name))
            for name, (data, new, _) in CASES.items()
        }

    (source := tmp_path / "source").mkdir()
    for name, (data, _, _) in CASES.items():
        (source / name).write_bytes(data)

    assert outlast.run(edit_all(), store=tmp_path / "store", source=source) == {
        name: (after is not REFUSED, after or data) for name, (data, _, after) in CASES.items()
    }


def edited(data, old, new):
    file = TextFile.decode(data)
    return file.replaced(file.find(old), old, new)


@pytest.mark.parametrize(
    ("data", "old", "new", "after"),
    [
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nb\nC\nd", b"a\r\nb\nC\r\nd\n"),
        (b"a\r\nb\nc\n", "a\nb\n", "b\na\n", b"b\na\r\nc\n"),
        (b"x\r\nx\n", "x", "y\nz", b"y\r\nz\r\ny\nz\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"caf\xe9 = 1\n", "café = 1", "café = 2", b"caf\xe9 = 2\n"),
    ],
    ids=["context", "moved", "every place", "ends chosen", "legacy context"],
)
def test_what_an_edit_repeats_keeps_its_bytes(data, old, new, after):
    assert edited(data, old, new) == after


@pytest.mark.parametrize(
    ("data", "old"),
    [
        (JAPANESE, "\\"),  # The second byte of 表.
        ("表 x".encode("iso2022_jp"), "x"),
        ("x".encode("utf-16-le"), "x"),
        (b"x" * 9000 + b"y\0", "y"),
    ],
)
def test_what_only_looks_like_ascii_is_not_edited(data, old):
    with pytest.raises(NotExact):
        edited(data, old, "/")


@pytest.mark.parametrize("encoding", ["shift_jis", "gbk", "gb18030", "big5", "euc_kr"])
def test_no_edit_damages_a_character_of_a_legacy_encoding(encoding):
    rng, made = random.Random(0), 0
    letters = "表能功許€😀あ\\|@A1 \n".encode(encoding, "ignore").decode(encoding)
    for _ in range(300):
        text = "表 " + "".join(rng.choices(letters, k=12))
        old, new = rng.choice("\\|@A1"), rng.choice(["", "/", "zz"])
        with suppress(NotExact):
            assert edited(text.encode(encoding), old, new).decode(encoding) == text.replace(
                old, new
            )
            made += old in text
    assert made > 20
