"""The tasks that these tests run. `main` is a worker that a test can kill.

With `CRASH_AT` set, the process kills itself when it reaches the point of that name.
"""

import asyncio
import contextlib
import os
import signal
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator
from pydantic_ai import Agent, ApprovalRequired, ModelResponse, ModelRetry, RunContext, Tool

import outlast
from outlast.agent import coding_agent
from outlast.cli import invoke
from outlast.integrations.pydantic_ai import OutlastDurability, OutlastWorkspace
from outlast.runtime.execution import lifecycle
from outlast.store.inbox import Inbox


def reach(point):
    if os.environ.get("CRASH_AT") == point:
        os.kill(os.getpid(), signal.SIGKILL)


def happen(line):
    """Changes the outside world, which no rollback reaches."""
    with Path(os.environ["OUTSIDE"]).open("a") as outside:
        print(line, file=outside)


def _validated(order):
    reach("model to tool")  # the framework validates after the reply's commit, before the call
    return order


async def _before_each_request(ctx, tool):
    if any(isinstance(message, ModelResponse) for message in ctx.messages):
        reach("tool to model")
    return tool


async def pay(order: Annotated[str, AfterValidator(_validated)]) -> str:
    if order.startswith("busy") and not os.environ.get("BANK_OPEN"):
        os.environ["BANK_OPEN"] = "1"
        raise ModelRetry("The bank is busy.")
    reach("tool to write")
    happen(f"paid {order}")
    reach("write to confirmation")
    if order == "unconfirmed":
        raise ConnectionResetError("The bank hung up.")
    return f"receipt for {order}"


async def _find_payment(order):
    if f"paid {order}" in Path(os.environ["OUTSIDE"]).read_text():
        return f"found the receipt for {order}"
    raise outlast.NotDone


@outlast.step(workspace=True)
def generate(path: str) -> str:
    with (outlast.workspace() / path).open("a") as file:
        print("first half", file=file, flush=True)
        reach("half written")
        print("second half", file=file)
    return "generated"


@outlast.step
async def pay_if_approved(order: str) -> str:
    if not await outlast.approval(f"Pay {order}?"):
        return "denied"
    return await outlast.effect(pay)(order)


@outlast.step
async def hang() -> str:
    happen("hanging")
    await asyncio.Event().wait()


def tools():
    return [
        Tool(pay, prepare=_before_each_request),
        Tool(outlast.effect(pay, name="bank.checked", reconcile=_find_payment), name="pay_checked"),
        Tool(outlast.effect(pay, name="bank.strict"), name="pay_strict"),
        generate,
        pay_if_approved,
        hang,
    ]


def coding(model):
    return coding_agent(model, tools(), env=["HANG"])


def plain(model):
    """A user's own agent."""
    agent = Agent(model, name="clerk", tools=tools(), capabilities=[OutlastDurability()])

    @outlast.task(name="clerk")
    async def clerk(goal: str) -> str:
        async with agent:
            return (await agent.run(goal)).output

    return clerk


def chat(model):
    """A user's own agent that takes further messages."""
    agent = Agent(model, name="clerk", tools=tools(), capabilities=[OutlastDurability()])

    @outlast.task(name="chat")
    async def chat(goal: str) -> str:
        result = await agent.run(goal)
        with contextlib.suppress(TimeoutError):
            while True:
                message = await outlast.receive("message", timeout=0)
                result = await agent.run(message, message_history=result.all_messages())
        return result.output

    chat.reopens_on = "message"
    return chat


async def pay_large(ctx: RunContext, order: str) -> str:
    if not ctx.tool_call_approved:
        raise ApprovalRequired
    return await pay(order)


async def run_command(ctx: RunContext, command: str) -> str:
    await ctx.workspace.make_dir("out")
    return (await ctx.workspace.run(command, shell=True, cwd="out")).stdout


def team(model, instructions="Lead.", guarded=True):
    """A user's own agent with a sub-agent, approvals and the workspace."""

    def member(name, instructions, *more):
        own = [
            *tools(),
            Tool(pay, name="pay_guarded", requires_approval=guarded),
            pay_large,
            Tool(run_command, durable=False),
        ]
        capabilities = [OutlastDurability(), OutlastWorkspace()]
        return Agent(
            model,
            name=name,
            instructions=instructions,
            tools=[*own, *more],
            capabilities=capabilities,
        )

    async def delegate(job: str) -> str:
        return (await helper.run(job)).output

    helper = member("helper", "Help.")
    as_step = Tool(outlast.step(delegate), name="delegate_step")
    lead = member("lead", instructions, Tool(delegate, durable=False), as_step)

    @outlast.task(name="team")
    async def team(goal: str) -> str:
        async with lead, helper:
            return (await lead.run(goal)).output

    return team


def _crash_after(owner, method, point):
    original = getattr(owner, method)

    def crashing(self, *arguments, **options):
        outcome = original(self, *arguments, **options)
        if os.environ.get("CRASH_AT") == point:
            outcome.result()
            reach(point)
        return outcome

    setattr(owner, method, crashing)


def _crash_after_release_of_a_rewound_run():
    release = lifecycle._release

    async def crashing(execution, *arguments):
        await release(execution, *arguments)
        if os.environ.get("CRASH_AT") == "rewound" and execution.history.rewinds:
            reach("rewound")

    lifecycle._release = crashing


def main(kind, model, goal, source):
    _crash_after(Inbox, "post", "rewind asked for")
    _crash_after_release_of_a_rewound_run()
    outlast.run(globals()[kind](model)(goal=goal), id="run", source=source)


def rivals(model):
    """Two workers, which end when the run does."""
    other = os.fork()
    asyncio.run(_work_until_done(coding(model)))
    return os.waitstatus_to_exitcode(os.waitpid(other, 0)[1]) if other else os._exit(0)


async def _work_until_done(task):
    async with outlast.connect() as client:
        happen("ready")
        while "go" not in Path(os.environ["OUTSIDE"]).read_text().split():
            await asyncio.sleep(0.001)
        worker = asyncio.create_task(client.work(task))
        await (await client.get("run")).result()
        worker.cancel()
        await asyncio.wait([worker])


def command_line(*words):
    return invoke(list(words))
