"""Reports hide the fields that 0.1.0 lacked only if that release recorded them."""

import pytest

import outlast
from outlast.state.codec import codec_for
from outlast.state.task_state import Effect, Error, Pending, RunSummary, TaskState
from outlast.state.values import Subject, round_trip

OLD_ERROR = {"type": "ValueError", "message": "no"}


def test_an_old_report_stays_as_it_was_when_it_is_stored_again():
    _, error = round_trip(Error.model_validate(OLD_ERROR), codec_for(Error), Subject("It"))

    assert error.model_dump() == dict(error) == OLD_ERROR
    assert repr(error) == "Error(type='ValueError', message='no')"
    assert error.traceback is None


def test_a_new_state_and_its_parts_show_every_field(tmp_path):
    @outlast.effect
    def pay() -> None: ...

    @outlast.task
    def main():
        pay()
        raise ValueError("no")

    with outlast.sync.connect(tmp_path) as client:
        with pytest.raises(ValueError, match="no"):
            client.run(main(), id="r")
        state = client.get("r").state()
    _, stored = round_trip(state, codec_for(TaskState), Subject("It"))

    for report in (stored, stored.effects[0], stored.error):
        assert [*report.model_dump()] == [*type(report).model_fields]


@pytest.mark.parametrize("model", [TaskState, Pending, Effect, Error, RunSummary])
def test_the_schema_of_a_dump_has_every_field(model):
    assert [*model.model_json_schema(mode="serialization")["properties"]] == [*model.model_fields]
