"""Traces an exception back to the recorded failures that it came from."""

from collections.abc import Iterator

from outlast.state.call import Call

_MARK = "__outlast_call__"


def mark(error: BaseException, call: Call | None) -> None:
    vars(error)[_MARK] = call


def call_of(error: BaseException) -> Call | None:
    """The call whose recorded failure this very exception is."""
    return vars(error).get(_MARK)


def failed_calls(error: BaseException, inside: Call | None) -> list[Call]:
    """The calls to run again if the body that raised `error` is run again."""
    # One whose ledger entry has gone to a later call would be a second effect, with a new key.
    calls = _sources(error, set())
    return [call for call in calls if call.parent is inside and not call.superseded]


def _sources(error: BaseException | None, seen: set[int]) -> Iterator[Call]:
    """The nearest recorded failures behind an exception. Those behind them were handled."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    if call := call_of(error):
        yield call
    elif isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _sources(member, seen)
    else:
        yield from _sources(error.__cause__ or error.__context__, seen)
