import errno
import json
import subprocess
import sys
import uuid
from decimal import Decimal

import pytest
from pydantic import TypeAdapter, ValidationError

from outlast.state.data import freeze, thaw
from outlast.state.failure import describe, rebuild


class Declined(LookupError):
    def __init__(self, *, code, response=None):
        super().__init__(f"declined: {code}")
        self.code, self.response = code, response


class Wordy(Exception):
    def __init__(self):
        self.source = object()

    def __str__(self):
        return f"from a {type(self.source).__name__}"


def stored(error):
    return rebuild(thaw(freeze(describe(error))))


@pytest.mark.parametrize(
    "error",
    [
        KeyError("a"),
        ValueError("a", 1, b"b"),
        Declined(code=402, response=object()),
        Declined(code=Decimal("1.10")),
        Declined(code=uuid.SafeUUID.safe),
        FileNotFoundError(errno.ENOENT, "No such file", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        json.JSONDecodeError("bad", "{", 1),
        subprocess.CalledProcessError(2, ["ls"]),
    ],
    ids=repr,
)
def test_a_failure_keeps_its_class_arguments_message_and_data(error):
    rebuilt = stored(error)
    assert (type(rebuilt), rebuilt.args, str(rebuilt)) == (type(error), error.args, str(error))
    for name in ("code", "errno", "filename", "pos", "returncode"):
        assert getattr(rebuilt, name, None) == getattr(error, name, None)


def test_a_message_that_needs_more_than_data_is_kept():
    assert isinstance(stored(Wordy()), Wordy)
    assert str(stored(Wordy())) == "from a object"


def test_a_group_keeps_its_members():
    rebuilt = stored(ExceptionGroup("both", [KeyError("a"), Declined(code=1)]))
    assert rebuilt.subgroup(Declined).exceptions[0].code == 1


def test_a_validation_error_is_still_one():
    with pytest.raises(ValidationError) as caught:
        TypeAdapter(list[int]).validate_python(["x"])
    assert [line["loc"] for line in stored(caught.value).errors()] == [(0,)]


def test_a_stored_name_is_never_imported_or_called(tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    (tmp_path / "planted.py").write_text(f"open({str(marker)!r}, 'w')\nclass E(Exception): ...")
    monkeypatch.syspath_prepend(tmp_path)
    failure = describe(KeyError(f"touch {marker}"))
    failure["classes"][:1] = ["planted:E", "os:system", "posix:system", "subprocess:Popen"]

    assert isinstance(rebuild(failure), LookupError)
    assert "planted" not in sys.modules
    assert not marker.exists()
