import inspect
import re
import shlex

import pytest
import typer

import outlast
from outlast.cli import _app
from outlast.runtime.requests.creation import Options
from tests.docs.pages import PAGES, ROOT, blocks, prose, read

COMMAND = re.compile(r"(?:^(?:\$ |\s*(?:- run: )?)|-- |worker )(?:\w+=\S+ )*outlast (\w.*)", re.M)


def commands(page):
    """Each command in a block, as its arguments."""
    for block in blocks(page, "sh", "console", "yaml", ""):
        text = re.sub(r"\\\n|\n +(?=--)", " ", block.text)
        for line in COMMAND.findall(text):
            words = shlex.split(line, comments=True)
            yield words[: next((n for n, w in enumerate(words) if w in ("|", "&", ">")), None)]


@pytest.fixture(scope="module")
def verbs():
    return typer.main.get_command(_app()).commands


@pytest.mark.parametrize("page", PAGES)
def test_every_command_in_a_block_parses(page, verbs):
    for verb, *arguments in commands(page):
        verbs[verb].make_context(verb, arguments)


@pytest.mark.parametrize("page", PAGES)
def test_every_verb_and_flag_in_the_prose_exists(page, verbs):
    """These leave arguments out, so they cannot be parsed whole."""
    for verb, rest in re.findall(r"`outlast ([a-z]+)( [^`\\]*)?`", prose(page)):
        flags = {flag for parameter in verbs[verb].params for flag in parameter.opts}
        assert set(re.findall(r"--[a-z0-9-]+", rest)) <= flags, f"outlast {verb}{rest}"


@pytest.mark.parametrize("page", PAGES)
def test_every_make_target_exists(page):
    named = re.findall(r"(?:`|^)make ([a-z-]+)(?:`| +[#A-Z]|$)", read(page), re.MULTILINE)
    assert set(named) <= set(re.findall(r"^([a-z-]+):", read("Makefile"), re.MULTILINE))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield ((ROOT / page).parent / path).resolve() if path else ROOT / page, anchor


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    listed = {target for target, _ in links("docs/README.md")}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {ROOT / "docs/README.md"}


def public_functions():
    for module in outlast, outlast.testing, outlast.agent:
        named = {name: getattr(module, name) for name in module.__all__}
        yield from ((name, value) for name, value in named.items() if inspect.isfunction(value))
    yield "Retry", outlast.Retry
    for cls in outlast.Client, outlast.Handle, outlast.Child, type(outlast.memory("any")):
        yield from ((name, value) for name, value in vars(cls).items() if name[0] != "_")


def test_the_reference_has_every_public_name():
    words = set(
        re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", prose("docs/reference/python.md"))))
    )
    names = {
        *(name for module in (outlast, outlast.sync, outlast.testing) for name in module.__all__),
        *outlast.TaskState.model_fields,
        *outlast.ShellResult.model_fields,
        *Options.__annotations__,
    }
    assert names - words == set()


def test_the_reference_has_every_argument_in_order():
    shown = {
        (name, *re.findall(r"(?:^|, )\**(\w+)", arguments))
        for name, arguments in re.findall(r"(\w+)\(([^`]*)\)`", prose("docs/reference/python.md"))
    }
    real = {
        (name, *(each for each in inspect.signature(function).parameters if each != "self"))
        for name, function in public_functions()
    }
    assert real - shown == set()
