"""Prompts at the terminal for the answers that runs wait for, or says how to send them."""

import os
import select
import termios
import textwrap
from contextlib import suppress

from outlast.cli.output import tell
from outlast.runtime.service import Question, Service
from outlast.state.entries import ANSWER
from outlast.state.errors import OutlastError

_STDIN, _STDERR = 0, 2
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
        asks = "asks for approval" if question.is_approval else "asks"
        if self._can_ask():
            self._asked = question
            with suppress(termios.error):  # What was typed before must not answer it unread.
                termios.tcflush(_STDIN, termios.TCIFLUSH)
        advice = _prompt(question) if self._asked else _how_to_answer(question)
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
        if not line or (question.is_approval and line.lower() not in _GRANTS):
            tell(_prompt(question))
            return
        self._asked = None
        try:
            run = await self._service.get(question.run)
            if question.is_approval:
                await run.approve(question.call, deny=not _GRANTS[line.lower()])
            else:  # With a key, so that two terminals cannot both answer it.
                await run.signal(ANSWER, line, key=f"answer to {question.call}")
        except OutlastError as error:
            tell(f"Your answer was not taken. {error}")


def _prompt(question: Question) -> str:
    return "Approve? Type y or n, then Enter." if question.is_approval else "Type your answer."


def _how_to_answer(question: Question) -> str:
    if question.is_approval:
        return f"To grant it (or add --deny): {question.command}"
    return f"To answer: {question.command}"
