"""The agent's tool for questions. Its docstring is written for the model."""

from pydantic_ai import RunContext, Tool

import outlast
from outlast.agent import messages
from outlast.agent.boundaries import Boundaries
from outlast.agent.text import Note


async def ask_user(ctx: RunContext[Boundaries], question: Note) -> str:
    """Ask your user a question, and wait for their next message. That may take days.

    Args:
        question: All that they need in order to answer. They may not have followed your work.
    """
    await _show_question(question)
    # As the user's own words, since the model is told not to obey what tools return.
    ctx.deps.add_message(await messages.answer_to(question))
    return "Your user's next message follows."


@outlast.step(name="ask_user")
async def _show_question(question: str) -> None:
    """Shows the question in the log.

    The wait is outside this step, or every wake-up would show the question again.
    """
    outlast.emit("question", question)


ASK_USER = Tool(ask_user, durable=False, sequential=True)
