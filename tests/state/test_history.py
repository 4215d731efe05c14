from outlast.state.entries import (
    CallPreview,
    Divergence,
    ErrorSummary,
    Failure,
    Parked,
    Queued,
    Result,
    Resumed,
    Started,
)
from outlast.state.report import Report
from tests.state.journals import append, begun, header, running


def test_a_retry_that_the_first_release_stored_as_a_childs_fix_is_not_offered():
    parked = Parked(reason="in_doubt", child="r/0", fix=["resolve", "r/0", "c3", "--retry"])

    assert Report("r", append(running(), parked)).next_command() == "outlast resolve r/0 c3"


def test_a_call_knows_when_it_and_its_first_execution_began():
    history = append(running(), Started(header=header(), ago=4), Queued(), begun(Resumed))
    append(history, Started(call=3), Result(header=header()))
    times = [(call.began_at, call.execution_began_at) for call in history.calls.values()]
    assert times == [(26, 20), (70, 50)]


def test_a_divergence_in_as_completed_names_the_cure():
    divergence = Divergence(CallPreview("c3", "ask", "1"), CallPreview(None, "ask", "2"))
    parked = Parked(reason="diverged", divergence=divergence, unasked=[3], unordered=True)
    explanation = Report("r", append(running(), parked)).explanation()
    assert "asyncio.as_completed starts" in explanation
    assert "Use outlast.as_completed" in explanation


def test_an_inner_failure_stands_once_a_call_from_an_earlier_attempt_changes_the_files():
    failed = {"error": ErrorSummary("Busy", "")}
    history = append(
        running(),
        Started(header=header()),
        Failure(header=header()._replace(address=b"pay", parent=3), **failed),
        Started(header=header()._replace(address=b"edit", role="workspace", parent=3)),
        Queued(),
        begun(Resumed),
        Failure(call=4, **failed),
    )
    assert history.calls[4].reusable is None

    append(history, Started(call=5), Result(call=5))

    assert history.calls[4].reusable is history.calls[4].outcome
