"""A deep agent that works in the run's files, with sub-agents and an approval.

    pip install '.[deepagents]' langchain-openai; export OPENAI_API_KEY=...
    outlast run examples/deep_agents_app.py:report --id tides --input '{"topic": "tidal power"}'

It waits before it publishes, and `outlast show tides` gives the command that approves that. Kill it
at any point and repeat the command: its files, its conversation and what it has published agree.
"""

import os
from pathlib import Path

import outlast
from outlast.integrations.deepagents import create_deep_agent
from outlast.integrations.langgraph import Saver

MODEL = os.environ.get("MODEL", "openai:gpt-5")

WRITER = {
    "name": "writer",
    "description": "Writes one section of a report to a file.",
    "system_prompt": "Write the section that you are asked for, to the file that you are given.",
    "tools": [],
}


@outlast.effect(idempotent=True, workspace=True)
async def publish(title: str) -> str:
    """Publish /workspace/report.md."""
    words = len((outlast.workspace() / "report.md").read_text().split())
    # STAND-IN for a site, which drops a repeated key.
    site = Path(os.environ.get("SITE", "site.txt"))
    line = f"{outlast.idempotency_key()} {title}, {words} words\n"
    with site.open("a") as pages:
        if line not in site.read_text():
            pages.write(line)
    return f"Published {words} words."


@outlast.task
async def report(topic: str) -> str:
    async with Saver() as saver:
        editor = create_deep_agent(
            MODEL,
            [publish],
            system_prompt="Have writers draft the sections, join them in report.md, and publish.",
            subagents=[WRITER],
            interrupt_on={"publish": True},
            checkpointer=saver,
        )
        thread = {"configurable": {"thread_id": topic}}
        state = await editor.ainvoke({"messages": [("user", topic)]}, thread)
    return state["messages"][-1].text
