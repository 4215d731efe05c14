"""A failure here means that Pydantic AI has changed what the agent's `_compat.py` relies on."""

import pytest
from pydantic_ai import UserError
from pydantic_ai.models import infer_model

from outlast.agent import _compat

PROVIDERS = pytest.mark.parametrize("provider", ["openai", "anthropic"])


@pytest.mark.parametrize("name", ["nonsense", "nonsense:model"])
def test_the_error_for_an_unknown_model_is_recognised(name):
    with pytest.raises((UserError, ValueError)) as raised:
        infer_model(name)

    assert _compat.is_unknown_model(raised.value)


@PROVIDERS
def test_the_error_for_a_missing_key_loses_its_advice_for_python(provider, monkeypatch):
    for name in "API_KEY", "AUTH_TOKEN", "BASE_URL":
        monkeypatch.delenv(f"{provider.upper()}_{name}", raising=False)
    with pytest.raises(UserError) as raised:
        infer_model(f"{provider}:model")

    advice = _compat.without_python_advice(raised.value)

    assert advice == f"Set the `{provider.upper()}_API_KEY` environment variable."
