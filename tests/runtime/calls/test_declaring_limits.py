import pytest

import outlast
from outlast import Limit
from outlast.runtime.integration import model_limits

EXAMPLE = r'outlast\.Limit\("anthropic", rate=50, per=60\)'


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"name": "", "rate": 1},
        {"concurrency": 0},
        {"concurrency": True},
        {"rate": 2.5},
        {"rate": 1, "per": 0},
        {"rate": 1, "per": float("nan")},
        {"rate": 1, "per": "1m"},
        {"concurrency": 1, "per": 60},
        {"concurrency": 1, "key": len},
    ],
)
def test_a_bad_limit_is_refused_with_an_example(arguments):
    with pytest.raises(outlast.UsageError, match=EXAMPLE):
        Limit(**{"name": "bad", **arguments})


def test_two_limits_of_one_name_must_agree_while_both_exist():
    first = Limit("twice", concurrency=1)
    assert Limit("twice", concurrency=1) == first

    with pytest.raises(outlast.UsageError, match=f"disagree.*{EXAMPLE}"):
        Limit("twice", concurrency=2)

    del first
    assert Limit("twice", concurrency=2).concurrency == 2


@pytest.mark.parametrize("decorator", [outlast.step, outlast.effect, outlast.task])
def test_a_limit_must_be_one_and_its_key_must_name_parameters(decorator):
    with pytest.raises(outlast.UsageError, match="takes a Limit"):
        decorator(limit=5)(lambda user: None)
    with pytest.raises(outlast.UsageError, match="no parameter 'customer'"):
        decorator(limit=Limit("keyed", concurrency=1, key="customer"))(lambda user: None)


def test_a_models_limit_has_no_key():
    with pytest.raises(outlast.UsageError, match=EXAMPLE):
        model_limits(Limit("keyed", concurrency=1, key="customer"))


def test_outside_a_run_a_limited_step_is_just_a_function():
    double = outlast.step(lambda n: 2 * n, limit=Limit("outside", rate=1, per=3600))

    assert [double(1), double(2)] == [2, 4]


def test_a_def_call_that_would_block_the_loop_for_a_place_is_refused(here):
    inner = outlast.step(lambda: 1, name="inner", limit=Limit("on the loop", concurrency=1))

    @outlast.effect
    async def outer() -> int:
        return inner()

    @outlast.task
    async def blocks() -> int:
        return await outer()

    with pytest.raises(outlast.UsageError, match="Make it `async def`"):
        here.run(blocks())
