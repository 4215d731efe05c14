"""The same small agent in each framework, with the real client of each API."""

from dataclasses import dataclass

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

import outlast
from outlast.agent import coding_agent
from outlast.integrations.deepagents import create_deep_agent
from outlast.integrations.langgraph import Durability
from outlast.integrations.openai_agents import durable
from outlast.integrations.pydantic_ai import OutlastDurability
from tests.support.model_server import KEY

CLAUDE, GPT = "claude-sonnet-4-6", "gpt-5.6-terra"

paid = []


@outlast.effect
def pay(order: str) -> str:
    """Pays for an order."""
    paid.append(order)
    return f"receipt for {order}"


@dataclass(frozen=True)
class Subject:
    framework: str
    api: str
    streamed: bool
    limit: outlast.Limit | None = None

    def __str__(self):
        return f"{self.framework}-{self.api}-{'streamed' if self.streamed else 'whole'}"

    @property
    def model_name(self):
        return CLAUDE if self.api == "messages" else GPT

    def task(self, url, **client):
        """A task from a goal to an answer. `client` has more arguments for the API's client."""
        url = url if self.api == "messages" else f"{url}/v1"
        return _TASKS[self.framework](self, {"base_url": url, "api_key": KEY, **client})


def pydantic_model(subject, client):
    if subject.api == "messages":
        provider = AnthropicProvider(anthropic_client=anthropic.AsyncAnthropic(**client))
        return AnthropicModel(CLAUDE, provider=provider)
    kind = OpenAIChatModel if subject.api == "chat" else OpenAIResponsesModel
    provider = OpenAIProvider(openai_client=openai.AsyncOpenAI(**client))
    return kind(GPT, provider=provider, settings={"thinking": False})


def _built_in(subject, client):
    return coding_agent(pydantic_model(subject, client), [pay])


def _pydantic_ai(subject, client):
    model = pydantic_model(subject, client)
    durability = OutlastDurability(limit=subject.limit)
    agent = pydantic_ai.Agent(model, name="clerk", tools=[pay], capabilities=[durability])

    async def read(context, events):
        async for _ in events:
            pass

    @outlast.task(name="clerk")
    async def clerk(goal: str) -> str:
        # Unless a limit is set, the framework streams from Anthropic in any case.
        whole = {"model_settings": {"max_tokens": 1000}}
        options = {"event_stream_handler": read} if subject.streamed else whole
        return (await agent.run(goal, **options)).output

    return clerk


def agents_model(subject, client):
    kind = (
        agents.OpenAIChatCompletionsModel if subject.api == "chat" else agents.OpenAIResponsesModel
    )
    return kind(GPT, openai.AsyncOpenAI(**client))


def _openai_agents(subject, client):
    agent = agents.Agent(
        "clerk", model=agents_model(subject, client), tools=[agents.function_tool(pay)]
    )

    @outlast.task(name="clerk")
    async def clerk(goal: str) -> str:
        with durable(limit=subject.limit):
            if not subject.streamed:
                return (await agents.Runner.run(agent, goal)).final_output
            result = agents.Runner.run_streamed(agent, goal)
            async for _ in result.stream_events():
                pass
            return result.final_output

    return clerk


def langchain_model(subject, client):
    options = {**client, **({"streaming": True} if subject.streamed else {})}
    if subject.api == "messages":
        return ChatAnthropic(model=CLAUDE, **options)
    return ChatOpenAI(model=GPT, use_responses_api=subject.api == "responses", **options)


def _langchain(subject, client):
    durability = Durability(limit=subject.limit)
    agent = create_agent(langchain_model(subject, client), [pay], middleware=[durability])

    @outlast.task(name="clerk")
    def clerk(goal: str) -> str:
        return str(agent.invoke({"messages": [goal]})["messages"][-1].text)

    return clerk


def _deep_agents(subject, client):
    agent = create_deep_agent(langchain_model(subject, client), [pay], limit=subject.limit)

    @outlast.task(name="clerk")
    async def clerk(goal: str) -> str:
        return str((await agent.ainvoke({"messages": [goal]}))["messages"][-1].text)

    return clerk


_TASKS = {
    "built_in": _built_in,
    "pydantic_ai": _pydantic_ai,
    "openai_agents": _openai_agents,
    "langchain": _langchain,
    "deep_agents": _deep_agents,
}

SUBJECTS = [
    Subject(framework, api, streamed)
    for framework in _TASKS
    for api in ("messages", "chat", "responses")
    for streamed in (True, False)
    # The Agents SDK has no client of its own for Anthropic, and the built-in agent always streams.
    if (framework, api) != ("openai_agents", "messages") and (streamed or framework != "built_in")
]


IN_CI = {
    *("built_in-chat-streamed", "pydantic_ai-messages-streamed", "openai_agents-chat-streamed"),
    *(
        "openai_agents-responses-whole",
        "langchain-responses-streamed",
        "deep_agents-messages-whole",
    ),
}
"""Each framework and each API, streamed and not. The other combinations are left to the soak."""


def each_subject(*frameworks, always=False, **only):
    """Repeats a test for each subject of these frameworks, or of all, that has these fields.

    With `always`, none of them is left to the soak.
    """
    chosen = [
        pytest.param(
            each, id=str(each), marks=() if always or str(each) in IN_CI else pytest.mark.soak
        )
        for each in SUBJECTS
        if each.framework in (frameworks or _TASKS) and only.items() <= vars(each).items()
    ]
    return pytest.mark.parametrize("subject", chosen)
