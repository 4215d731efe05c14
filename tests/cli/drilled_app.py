"""Tasks for the drill, with their world."""

import contextlib
import os
import tempfile
import time
from pathlib import Path

import outlast

BANK = os.environ.get("BANK")


@contextlib.contextmanager
def world():
    with tempfile.TemporaryDirectory() as directory:
        bank = Path(directory, "bank")
        bank.touch()
        os.environ["BANK"] = str(bank)
        yield lambda: bank.read_text().splitlines()


def undecorated():
    yield list


def send(order: str) -> None:
    with open(BANK, "a") as bank:
        bank.write(f"{order}\n")


pay = outlast.effect(send, name="pay")
false_pay = outlast.effect(send, name="false_pay", idempotent=True)


@outlast.step
def ask(name: str) -> str:
    with open("calls.txt", "a") as calls:
        calls.write(f"{name}\n")
    return name


@outlast.step
def greet() -> str:
    print("Hello from the task")
    return "hello"


@outlast.task
def sound() -> str:
    return greet()


@outlast.task
def asks() -> None:
    pay("A17")


@outlast.task
def pays_twice(order: str) -> None:
    ask("first")
    false_pay(order + outlast.sync.receive("a") + outlast.sync.receive("b"))


@outlast.task
def endless() -> None:
    ask(os.environ["BANK"])
    time.sleep(600)
