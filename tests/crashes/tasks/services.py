import outlast
from outlast.runtime.execution.files import Files
from outlast.workspace import WorkingCopy
from tests.support.outside import here, reach

# It numbers the lines of a file, going on from the last. Each order gets a line in another.
CLERK = """
touch ticks ledger; n=0; while read -r _; do ((++n)); done <ticks
while :; do
    echo $((++n)) >>ticks
    [ -e order ] && cat order >>ledger && rm order
    sleep 0.002
done
"""
ORDER = "echo {} >draft; mv draft order; while [ -e order ]; do sleep 0.01; done"
ONE_MORE_TICK = 'was=$(cat ticks); while [ "$(cat ticks)" = "$was" ]; do sleep 0.01; done'

# All that it knows is in its memory: the dictionary, the count, and the offset in its file.
HOARDER = """
import hashlib, itertools, os, sys, time
hoard = {key: os.urandom(4096) for key in range(int(sys.argv[1]) * 256)}
with open("numbers", "wb", buffering=0) as numbers:
    for count in itertools.count(1):
        numbers.write(b"%d\\n" % count)
        if os.path.exists("ask"):
            digest = hashlib.sha256()
            for value in hoard.values():
                digest.update(value)
            size = sum(map(len, hoard.values()))
            with open("ask", "w") as answer:
                print(os.getpid(), digest.hexdigest(), size, count, file=answer)
            os.rename("ask", "answer")
        time.sleep(0.005)
"""
ASK = "rm -f answer; : >>ask; until [ -e answer ]; do sleep 0.05; done; cat answer"


@outlast.step(workspace=True)
async def place(order):
    reach(f"began {order}")
    await outlast.shell(ORDER.format(order), timeout=60)
    reach(f"served {order}")


@outlast.task
async def orders():
    await outlast.service("clerk", CLERK)
    for order in "abc":
        reach(f"before {order}")
        await place(order)
        reach(f"committed {order}")
    await outlast.shell(ONE_MORE_TICK, timeout=60)


def report_freezes():
    """Adds points at which services are frozen: around a capture, and after its commit.

    They are numbered from the freeze that comes before the call for the first order.
    """
    capture, committed, count = WorkingCopy.capture, Files._committed, [-1]

    def capturing(*args, **kwargs):
        count[0] += 1
        reach(f"frozen {count[0]}")
        captured = capture(*args, **kwargs)
        reach(f"captured {count[0]}")
        return captured

    def thawing(*args, **kwargs):
        reach(f"durable {count[0]}")
        return committed(*args, **kwargs)

    WorkingCopy.capture, Files._committed = capturing, thawing


def report_saved_memory():
    """Adds a point at which the first answer's memory is staged, and not yet committed."""
    capture = Files.capture

    def capturing(files):
        captured = capture(files)
        if here.trace.count("answered 1"):
            reach("memory staged")
        return captured

    Files.capture = capturing


@outlast.step(workspace=True)
async def question(number):
    answer = await outlast.shell(ASK, timeout=60)
    reach(f"answered {number}")
    return answer.stdout.split()


@outlast.task
async def hoards(megabytes=200):
    # A process that comes first, so that a restart would not give the same pid by chance.
    await (await outlast.service("first", "sleep 600")).stop()
    await outlast.service("hoarder", f"exec python3 - {megabytes} <<'EOF'{HOARDER}EOF")
    return [await question(1), await question(2)]
