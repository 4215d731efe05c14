from datetime import timedelta

import pytest

import outlast


async def pay(order: str) -> None: ...


@pytest.mark.parametrize(
    ("option", "value", "advice"),
    [
        ("retry", 2, r"outlast.Retry\(attempts=3\)"),
        ("retry", True, "a Retry"),
        ("timeout", "30s", "timeout=30"),
        ("timeout", timedelta(seconds=30), "a number of seconds"),
        ("reconcile", True, "a function"),
        ("undo", "refund", "a function"),
        ("match", True, "names of parameters"),
    ],
)
def test_an_option_of_the_wrong_type_is_refused_when_it_is_declared(option, value, advice):
    for declare in [outlast.effect] + [outlast.step] * (option not in ("reconcile", "undo")):
        with pytest.raises(TypeError, match=f"The {option}= of pay is .*{advice}"):
            declare(**{option: value})(pay)


@pytest.mark.parametrize(
    "rule", [{"on": "OSError"}, {"on": (OSError, 503)}, {"delay": timedelta(1)}, {"attempts": None}]
)
def test_a_retry_rule_of_the_wrong_type_is_refused_when_it_is_made(rule):
    with pytest.raises(TypeError, match=f"Retry's `{min(rule)}` is"):
        outlast.Retry(**rule)
