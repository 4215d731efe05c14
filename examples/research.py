"""A research fan-out: a child run for each question, and one budget for them all.

    python examples/research.py "tidal power" [USD]

Give it 0.20, and it parks with the command that raises its budget. Type that, then repeat this
one: no answer is paid for twice. Calls in flight when the limit is reached still finish, so
spending can pass it by that much.
"""

import asyncio
import sys

import outlast

ANGLES = ("history", "cost", "risks", "alternatives", "outlook")


async def model(prompt: str) -> tuple[str, float]:
    """STAND-IN for a model. Return your own model's answer, and what it cost in dollars."""
    await asyncio.sleep(0.2)
    return f"<{prompt}>", 0.05


@outlast.step(retry=outlast.Retry(attempts=5), timeout=120)
async def ask(prompt: str) -> str:
    answer, usd = await model(prompt)
    outlast.spend(usd=usd)  # It counts against this run and every ancestor.
    return answer


@outlast.task
async def investigate(question: str) -> str:
    draft = await ask(question)
    return await ask(f"Check: {draft}")


@outlast.task
async def research(topic: str) -> str:
    children = [
        await outlast.spawn(investigate(f"The {angle} of {topic}"), id=angle) for angle in ANGLES
    ]
    # Any worker may execute a child, and the parent holds none while it waits.
    findings = [await child.result() for child in children]
    return await ask("\n".join(["Summarise:", *findings]))


def main(topic: str, usd: str = "1") -> None:
    try:
        print(outlast.run(research(topic), id=f"research {topic}", budget={"usd": float(usd)}))
    except outlast.RunParked as parked:
        sys.exit(str(parked))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
