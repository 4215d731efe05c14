"""A failure here means that a framework has changed how its models reach their clients."""

import ast
from pathlib import Path

import agents
import anthropic
import openai
import pytest
from agents.models._retry_runtime import should_disable_provider_managed_retries
from langchain_anthropic import ChatAnthropic

from outlast.integrations.langgraph._compat import ANTHROPIC_CLIENTS
from outlast.integrations.openai_agents import _compat
from tests.support.model_server import KEY


@pytest.fixture
def client(world):
    return {"base_url": world.server.url, "api_key": KEY}


def test_chat_anthropic_keeps_its_clients_where_a_copy_can_replace_them(client):
    model = ChatAnthropic(model="claude", **client)
    kinds = [anthropic.Anthropic, anthropic.AsyncAnthropic]

    for name, kind in zip(ANTHROPIC_CLIENTS, kinds, strict=True):
        assert isinstance(getattr(model, name), kind)
        assert getattr(model.model_copy(update={name: "other"}), name) == "other"


@pytest.mark.parametrize("kind", [agents.OpenAIChatCompletionsModel, agents.OpenAIResponsesModel])
def test_a_copy_of_an_agents_model_gets_another_client_and_the_original_keeps_its_own(client, kind):
    model = kind("gpt", openai.AsyncOpenAI(**client, max_retries=2))

    changed = _compat.with_client(model, lambda old: old.with_options(max_retries=0))

    assert [each._get_client().max_retries for each in (changed, model)] == [0, 2]


def test_the_agents_sdk_can_be_told_that_no_client_may_retry():
    with _compat.no_client_retries():
        assert should_disable_provider_managed_retries()
    assert not should_disable_provider_managed_retries()


def test_an_error_of_the_agents_sdk_has_a_place_for_what_the_reply_used():
    assert _compat.usage_before(agents.ModelBehaviorError("No.")) == agents.Usage()


@pytest.mark.parametrize(
    ("module", "method"),
    [("litellm_model", "_fetch_response"), ("any_llm_model", "_fetch_chat_response")],
)
def test_the_adapters_for_other_providers_have_the_method_that_is_hooked(module, method):
    # Read and not imported, since their libraries are not installed.
    source = Path(agents.__file__).with_name("extensions") / "models" / f"{module}.py"

    assert method in {getattr(node, "name", "") for node in ast.walk(ast.parse(source.read_text()))}
