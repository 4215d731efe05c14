"""Model calls as steps."""

from collections.abc import Callable
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.runnables import ensure_config

from outlast.integrations._common.models import model_step_name, record_turn
from outlast.integrations._common.options import Options
from outlast.integrations.langgraph.metering import metered
from outlast.integrations.langgraph.replies import whole_response
from outlast.integrations.langgraph.tools import definition_behind
from outlast.integrations.langgraph.turns import from_turn, to_turn
from outlast.runtime.integration import expect
from outlast.state.conversation import ModelTurn


def current_step_name() -> str:
    """The name of the step that records the current agent's model calls."""
    return model_step_name(ensure_config()["metadata"].get("lc_agent_name") or "agent")


async def ask_model(
    request: ModelRequest[Any], handler: Callable[..., Any], options: Options, *, blocks: bool
) -> Any:
    """Calls the model as a step, and returns its reply as a replay would."""

    async def take_turn() -> ModelTurn:
        with metered(shown=True):
            turn = to_turn(request, await whole_response(request, handler, blocks=blocks))
        names = {
            tool.name: definition.name
            for tool in request.tools
            if not isinstance(tool, dict) and (definition := definition_behind(tool, blocks=blocks))
        }
        expect([names.get(call.name, call.name) for call in turn.reply.tool_calls])
        return turn

    turn = await record_turn(current_step_name(), options, take_turn, blocks=blocks)
    return from_turn(request, turn)
