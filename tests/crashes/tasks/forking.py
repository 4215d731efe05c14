"""Steps that fork, as `multiprocessing` does."""

import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import outlast
from tests.support.outside import reach

FORK = multiprocessing.get_context("fork")


def in_a_child(fn):
    with ProcessPoolExecutor(1, FORK) as pool:
        return pool.submit(fn).result()


def exit_code_after(number):
    """The signal is sent at once, perhaps before the child has run any Python."""
    child = FORK.Process(target=time.sleep, args=(600,), daemon=True)
    child.start()
    os.kill(child.pid, number)
    child.join(5)
    code = child.exitcode
    child.kill()
    return code


def signal_setup():
    handlers = map(signal.getsignal, (signal.SIGHUP, signal.SIGINT, signal.SIGTERM))
    return {
        "handlers": [getattr(handler, "__name__", repr(handler)) for handler in handlers],
        "wakeup fd": signal.set_wakeup_fd(-1),
        "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
    }


def own_handler(*_):
    pass


def reset_signals(sigterm):
    """Whatever started the tests may have left some signals ignored."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, sigterm)


@outlast.step
def terminate_children():
    with FORK.Pool(2) as pool:  # Leaving the block terminates them, and waits.
        pool.apply_async(time.sleep, (600,))
    return [exit_code_after(signal.SIGTERM) for _ in range(10)]


@outlast.task
def terminating_in_a_thread():
    return terminate_children()


@outlast.task
async def terminating_on_the_loop():
    return terminate_children()


@outlast.step
def childs_signal_setup():
    return in_a_child(signal_setup)


@outlast.task
def looking_at_signals():
    setup = childs_signal_setup()
    outlast.step(reach)("forked")
    return setup


@outlast.step
def square(number):
    return number * number


def use_outlast():
    try:
        return outlast.idempotency_key()
    except outlast.UsageError:
        return square(3)


@outlast.effect
def send_from_a_child():
    return in_a_child(use_outlast)


@outlast.task
def calling_from_a_child():
    return send_from_a_child()


@outlast.step
def fork_and_exit():
    if (child := os.fork()) == 0:
        sys.exit(7)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@outlast.task
def exiting_from_a_child():
    return fork_and_exit()
