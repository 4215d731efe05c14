"""The conversation of a run whose model call has failed, in each framework."""

import pytest

from tests.integrations.models.subjects import each_subject
from tests.support.model_server import Call, Refusal, Reply


@each_subject(streamed=False)
def test_a_tools_result_is_there_once_before_and_after_the_next_model_call_succeeds(trial):
    def results():
        messages = trial.world.ask("conversation")
        return [(m.tool_name, m.text) for m in messages if m.role == "tool"]

    with pytest.raises(Exception, match="No such model"):
        trial.run(Reply("", [Call("pay", order="A")]), Refusal(404, "No such model."))
    assert results() == [("pay", "receipt for A")]

    trial.resume(Reply("Paid."))
    assert results() == [("pay", "receipt for A")]
