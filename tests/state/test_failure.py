import enum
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
from tests.state.value_types import EVE_OF_CLOCK_CHANGE, Point, Shape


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


class WithDefault(Exception):
    connection = None


class Delegates(Exception):
    def __getattr__(self, name):
        if name == "status":
            return 402
        raise AttributeError(name)


@pytest.mark.parametrize(
    "error", [Declined(code=1), ValueError("a"), WithDefault("a"), Delegates("a")], ids=repr
)
def test_an_attribute_that_was_not_kept_says_so(error):
    error.connection = object()
    for rebuilt in stored(error), stored(stored(error)):
        assert isinstance(rebuilt, type(error))
        assert getattr(rebuilt, "status", None) == getattr(error, "status", None)
        with pytest.raises(AttributeError, match=r"'connection'.*was not kept"):
            _ = rebuilt.connection
        with pytest.raises(AttributeError, match=r"other'?$"):
            _ = rebuilt.other


def test_arguments_and_attributes_keep_their_standard_types():
    error = KeyError((1, Decimal("1.10")))
    error.details = {404: [EVE_OF_CLOCK_CHANGE, Shape.ROUND]}

    rebuilt = stored(error)
    assert type(rebuilt) is KeyError
    assert repr([rebuilt.args, rebuilt.details]) == repr([error.args, error.details])


def test_an_enum_is_kept_even_if_it_is_local_and_its_value_is_not_data():
    class Kind(enum.Enum):
        ODD = object()

    assert stored(Declined(code=Kind.ODD)).code is Kind.ODD


def test_an_attribute_that_comes_back_as_another_type_is_warned_of(caplog):
    assert stored(Declined(code=Point(1, 2))).code == [1, 2]
    assert "attribute of Declined is not kept as it is: Point comes back as list" in caplog.text


def test_text_that_has_nothing_to_do_with_a_request_is_not_redacted():
    link = "https://example.com/approve?token=0123456789"
    assert stored(Declined(code=link)).code == link


def test_the_typed_attributes_of_the_first_release_are_still_read():
    typed = {"price": ["Decimal", "1.10"], "code": ["uuid:SafeUUID", "safe"]}
    rebuilt = rebuild(describe(Declined(code=0)) | {"typed": typed})
    assert (rebuilt.price, rebuilt.code) == (Decimal("1.10"), uuid.SafeUUID.safe)
