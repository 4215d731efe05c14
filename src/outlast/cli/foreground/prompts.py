"""Prompts at the terminal for the answers that runs wait for, or says how to send them."""

import json
import os
import select
import termios
import textwrap
from contextlib import suppress
from typing import Any

from outlast._text import brief
from outlast.cli.output import tell
from outlast.runtime.service import Question, Service
from outlast.state.errors import OutlastError
from outlast.state.schemas import YES_OR_NO, Schema, in_words, misfit

_STDIN, _STDERR = 0, 2
_WAITING = "This command waits for an answer from elsewhere. If you stop it, the run is kept."
_GRANTS = {"y": True, "yes": True, "n": False, "no": False}


class Prompter:
    """Asks one question at a time. Never blocks on input, since an answer may come elsewhere."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._asked: Question | None = None
        self._shown: set[Question] = set()
        self._has_keyboard = os.isatty(_STDIN) and os.isatty(_STDERR)

    async def poll(self, questions: list[Question]) -> None:
        """Takes a typed answer if there is one, and shows any of the open questions that is new."""
        self._shown.intersection_update(questions)
        if self._asked and self._asked not in questions:
            self._asked = None
            tell("That no longer needs an answer.")
        if self._asked and not self._can_ask():
            tell(_how_to_answer(self._asked))
            self._asked = None
        if self._asked and (line := self._read_line()) is not None:
            await self._answer(self._asked, line)
        for question in questions:
            if self._asked is None and question not in self._shown:
                self._show(question)

    def _show(self, question: Question) -> None:
        self._shown.add(question)
        # Indented, so that no question can pass for outlast's own words.
        text = textwrap.indent(question.text, "    ")
        asks = "asks for approval" if question.schema is None else "asks"
        if question.misfit:
            tell(f"The last answer was not taken. {brief(question.misfit, 500)}")
        if self._can_ask():
            self._asked = question
            with suppress(termios.error):  # What was typed before must not answer it unread.
                termios.tcflush(_STDIN, termios.TCIFLUSH)
        advice = _prompt(question) if self._asked else f"{_WAITING}\n{_how_to_answer(question)}"
        tell(f"Run {question.run!r} {asks}:\n{text}\n{advice}")

    def _can_ask(self) -> bool:
        try:  # A job in the background is stopped if it reads, and its run with it.
            return self._has_keyboard and os.tcgetpgrp(_STDIN) == os.getpgrp()
        except OSError:  # This terminal has no job control.
            return self._has_keyboard

    def _read_line(self) -> str | None:
        """The line that has been typed, or None. The terminal holds keys back until Enter."""
        if not select.select([_STDIN], [], [], 0)[0]:
            return None
        with suppress(OSError):
            if line := os.read(_STDIN, 65_536):
                return line.decode(errors="replace").strip()
        self._has_keyboard = False
        return None

    async def _answer(self, question: Question, line: str) -> None:
        if not line or (question.schema is None and line.lower() not in _GRANTS):
            tell(_prompt(question))
            return
        schema = YES_OR_NO if question.schema is None else question.schema
        answer = _as_answer(line, schema)
        if why := misfit(schema, answer):
            tell(f"{why} {_prompt(question)}")
            return
        self._asked = None
        try:
            await (await self._service.get(question.run)).resolve(question.call, done=answer)
        except OutlastError as error:
            tell(f"Your answer was not taken. {error}")


def _as_answer(line: str, schema: Schema) -> Any:
    """The first reading of a typed line that fits: as a yes or no, as JSON, or as text."""
    if schema.get("type") == "string":
        return line
    readings: list[Any] = [_GRANTS[line.lower()]] if line.lower() in _GRANTS else []
    with suppress(ValueError, RecursionError):
        readings.append(json.loads(line))
    readings.append(line)
    return next((value for value in readings if not misfit(schema, value)), readings[0])


def _prompt(question: Question) -> str:
    schema = question.schema
    if schema is None:
        return "Approve? Type y or n, then Enter."
    if not schema:
        return "Type your answer: y or n for true or false, or else JSON or text."
    if schema.get("type") in ("object", "array") or not in_words(schema):
        return f"Type your answer, as JSON that fits: {brief(json.dumps(schema), 1000)}"
    wanted = in_words(schema)
    return "Type your answer." if wanted == "text" else f"Type your answer: {wanted}."


def _how_to_answer(question: Question) -> str:
    if question.schema is None:
        return f"To grant it (or add --deny): {question.command}"
    wanted = in_words(question.schema)
    return f"To answer{f' with {wanted}' if wanted else ''}: {question.command}"
