"""Add windows over timed events to more-itertools, and publish a release candidate."""

from benchmarks.horizon.task import (
    PYTEST,
    PYTHON,
    Received,
    Task,
    Turn,
    change,
    comment,
    edit,
    install,
    look,
    make_environment,
    publish,
    python,
    read,
    write,
)

MODULE = "more_itertools/windows.py"
STUBS = "more_itertools/windows.pyi"
TESTS = "tests/test_windows.py"
WHEEL = "more_itertools-10.6.0rc1-py3-none-any.whl"

GOAL = f"""\
more-itertools makes windows by count. Add windows by time, in a new module {MODULE}, and release \
them. Each function below is a lazy generator that works on endless input. `key` gives an item's \
time, a number; by default the item is its own time.

1. `tumbling_windows(iterable, size, *, key=None, origin=0)` yields `(start, list_of_items)` for \
each window that has an item. Windows start at `origin + n * size` for every integer n, and hold \
times from `start` up to, but not including, `start + size`.
2. `hopping_windows(iterable, size, step, *, key=None, origin=0)` does the same, in order of \
start, with windows that start at `origin + n * step`. So an item may be in several, or in none.
3. `session_windows(iterable, gap, *, key=None)` yields lists. A new one begins when an item comes \
more than `gap` after the one before it.
4. `reorder(iterable, lateness, *, key=None, on_late=None)` yields the items sorted by time, and \
keeps the order of equal times. It holds an item until it has seen a time at least `lateness` \
later, or the input ends. An item more than `lateness` behind the latest time seen is passed to \
`on_late` and left out; without `on_late` it raises ValueError.

The first three raise ValueError, when iterated, if time goes backwards or if `size`, `step` or \
`gap` is not positive. Export all four from `more_itertools`. Give each a stub in {STUBS}, an \
`autofunction` line in docs/api.rst, a mention in docs/versions.rst, and unittest tests in \
{TESTS}. Set `__version__` to 10.6.0rc1, build dist/{WHEEL} with flit_core, and `publish` it. \
Then `comment` with the words "Released 10.6.0rc1"."""

HEADER = '''\
"""Windows over items that each have a time."""

__all__ = [
    'tumbling_windows',
]


def _check_positive(**lengths):
    for name, length in lengths.items():
        if length <= 0:
            raise ValueError(f'{name} must be positive')


def _timed(iterable, key):
    """Yield ``(time, item)``, and refuse a time that goes backwards."""
    previous = None
    for item in iterable:
        time = item if key is None else key(item)
        if previous is not None and time < previous:
            raise ValueError(f'time went from {previous!r} back to {time!r}')
        previous = time
        yield time, item
'''

TUMBLING = '''

def tumbling_windows(iterable, size, *, key=None, origin=0):
    """Yield ``(start, items)`` for back-to-back windows of length *size*.

    >>> list(tumbling_windows([1, 4, 5, 17], 5))
    [(0, [1, 4]), (5, [5]), (15, [17])]

    *key* gives an item's time, and one window starts at *origin*.
    Empty windows are left out.
    """
    _check_positive(size=size)
    current, items = None, []
    for time, item in _timed(iterable, key):
        start = origin + (time - origin) // size * size
        if items and start != current:
            yield current, items
            items = []
        current = start
        items.append(item)
    if items:
        yield current, items
'''

HOPPING = '''

def hopping_windows(iterable, size, step, *, key=None, origin=0):
    """Yield ``(start, items)`` for windows of length *size*, *step* apart.

    >>> list(hopping_windows([1, 3], 4, 2))
    [(-2, [1]), (0, [1, 3]), (2, [3])]

    The other arguments are those of :func:`tumbling_windows`.
    """
    _check_positive(size=size, step=step)
    windows = {}  # The open ones, by number, oldest first.
    for time, item in _timed(iterable, key):
        first = int((time - origin - size) / step) + 1
        last = int((time - origin) / step)
        for n in [n for n in windows if n < first]:
            yield origin + n * step, windows.pop(n)
        for n in range(first, last + 1):
            windows.setdefault(n, []).append(item)
    for n, items in windows.items():
        yield origin + n * step, items
'''

SESSIONS = '''

def session_windows(iterable, gap, *, key=None):
    """Yield lists of items, split wherever more than *gap* passes.

    >>> list(session_windows([1, 2, 9, 12], 3))
    [[1, 2], [9, 12]]

    *key* gives an item's time.
    """
    _check_positive(gap=gap)
    previous, items = None, []
    for time, item in _timed(iterable, key):
        if items and time - previous > gap:
            yield items
            items = []
        previous = time
        items.append(item)
    if items:
        yield items
'''

REORDER = '''

def reorder(iterable, lateness, *, key=None, on_late=None):
    """Sort by time a stream whose items are at most *lateness* late.

    >>> list(reorder([2, 1, 4, 3], 1))
    [1, 2, 3, 4]

    An item that is later than that goes to *on_late*, if it is given.
    Otherwise it raises ``ValueError``.
    """
    held, latest = [], None
    for position, item in enumerate(iterable):
        time = item if key is None else key(item)
        latest = time if latest is None else max(latest, time)
        if latest - time > lateness:
            raise ValueError(f'{item!r} is too late')
        # The position breaks ties, so that items are never compared.
        heappush(held, (time, position, item))
        while held and latest - held[0][0] >= lateness:
            yield heappop(held)[2]
    while held:
        yield heappop(held)[2]
'''

TOO_LATE = "            raise ValueError(f'{item!r} is too late')\n"

HAND_OVER_LATE = """\
            if on_late is None:
                raise ValueError(f'{item!r} is too late')
            on_late(item)
            continue
"""

TUMBLING_TESTS = """\
from itertools import count
from operator import itemgetter
from unittest import TestCase

import more_itertools as mi


class TumblingTests(TestCase):
    def test_a_window_excludes_its_end(self):
        actual = list(mi.tumbling_windows([0, 9, 10], 10))
        self.assertEqual(actual, [(0, [0, 9]), (10, [10])])

    def test_origin(self):
        actual = list(mi.tumbling_windows([0, 3], 10, origin=3))
        self.assertEqual(actual, [(-7, [0]), (3, [3])])

    def test_endless_input(self):
        self.assertEqual(next(mi.tumbling_windows(count(), 2)), (0, [0, 1]))

    def test_time_going_backwards(self):
        with self.assertRaises(ValueError):
            list(mi.tumbling_windows([2, 1], 10))
"""

HOPPING_TESTS = """

class HoppingTests(TestCase):
    def test_overlap(self):
        actual = list(mi.hopping_windows([10, 13], 4, 2))
        self.assertEqual(actual, [(8, [10]), (10, [10, 13]), (12, [13])])

    def test_items_between_windows(self):
        actual = list(mi.hopping_windows([10, 13, 15], 2, 5))
        self.assertEqual(actual, [(10, [10]), (15, [15])])

    def test_times_before_the_origin(self):
        self.assertEqual(list(mi.hopping_windows([-1], 2, 2)), [(-2, [-1])])
"""

SESSION_TESTS = """

class SessionTests(TestCase):
    def test_exactly_the_gap_continues_a_session(self):
        self.assertEqual(list(mi.session_windows([0, 3, 7], 3)), [[0, 3], [7]])

    def test_empty_input(self):
        self.assertEqual(list(mi.session_windows([], 3)), [])

    def test_gap_must_be_positive(self):
        with self.assertRaises(ValueError):
            list(mi.session_windows([1], 0))
"""

REORDER_TESTS = """

class ReorderTests(TestCase):
    def test_equal_times_keep_their_order(self):
        a, b, c = {'at': 2, 'id': 'a'}, {'at': 1}, {'at': 2, 'id': 'c'}
        actual = list(mi.reorder([a, b, c], 5, key=itemgetter('at')))
        self.assertEqual(actual, [b, a, c])

    def test_late_item_raises(self):
        with self.assertRaises(ValueError):
            list(mi.reorder([9, 1], 2))

    def test_late_item_is_handed_over(self):
        late = []
        actual = list(mi.reorder([9, 1, 8], 2, on_late=late.append))
        self.assertEqual((actual, late), ([8, 9], [1]))
"""

STUB_TEXT = '''\
"""Stubs for more_itertools.windows"""

from __future__ import annotations

from typing import Callable, Iterable, Iterator, TypeVar

_T = TypeVar('_T')

def tumbling_windows(
    iterable: Iterable[_T],
    size: float,
    *,
    key: Callable[[_T], float] | None = ...,
    origin: float = ...,
) -> Iterator[tuple[float, list[_T]]]: ...
def hopping_windows(
    iterable: Iterable[_T],
    size: float,
    step: float,
    *,
    key: Callable[[_T], float] | None = ...,
    origin: float = ...,
) -> Iterator[tuple[float, list[_T]]]: ...
def session_windows(
    iterable: Iterable[_T],
    gap: float,
    *,
    key: Callable[[_T], float] | None = ...,
) -> Iterator[list[_T]]: ...
def reorder(
    iterable: Iterable[_T],
    lateness: float,
    *,
    key: Callable[[_T], float] | None = ...,
    on_late: Callable[[_T], object] | None = ...,
) -> Iterator[_T]: ...
'''

API_SECTION = """\
Windowing by time
=================

These tools group items by when they happened, however many there are.

----

.. autofunction:: tumbling_windows
.. autofunction:: hopping_windows
.. autofunction:: session_windows
.. autofunction:: reorder


"""

RELEASE_NOTES = """\
10.6.0rc1
---------

* New functions
    * :func:`tumbling_windows` and :func:`hopping_windows` group items into fixed spans of time
    * :func:`session_windows` splits a stream where it goes quiet
    * :func:`reorder` sorts a stream whose items arrive a little late

"""

# A fixed date makes the wheel's bytes the same on every build.
BUILD = (
    f"mkdir -p dist && SOURCE_DATE_EPOCH=1700000000 {PYTHON} -c "
    "\"from flit_core.buildapi import build_wheel; print(build_wheel('dist'))\""
)

CHECKLIST = [
    python(
        "tumbling_windows",
        """
        from itertools import count
        from unittest import TestCase
        from more_itertools import tumbling_windows as windows
        assert list(windows([-1, 0, 4, 20], 5)) == [(-5, [-1]), (0, [0, 4]), (20, [20])]
        assert list(windows(["a", "bb"], 2, key=len, origin=1)) == [(1, ["a", "bb"])]
        assert next(windows(count(), 3)) == (0, [0, 1, 2])
        TestCase().assertRaises(ValueError, lambda: list(windows([3, 2], 5)))
        TestCase().assertRaises(ValueError, lambda: list(windows([3], 0)))
        """,
    ),
    python(
        "hopping_windows",
        """
        from itertools import count, product
        from unittest import TestCase
        from more_itertools import hopping_windows as windows
        times = [-7, -1, 0, 0, 3, 4, 19]
        for size, step, origin in product((1, 4, 5), (2, 5), (0, 1)):
            starts = range(origin - 20, 30, step)
            every = [(s, [t for t in times if s <= t < s + size]) for s in starts]
            assert list(windows(times, size, step, origin=origin)) == [w for w in every if w[1]]
        assert next(windows(count(), 2, 1, key=lambda n: n + 5)) == (4, [0])
        TestCase().assertRaises(ValueError, lambda: list(windows([3, 2], 5, 1)))
        TestCase().assertRaises(ValueError, lambda: list(windows([3], 5, 0)))
        """,
    ),
    python(
        "session_windows",
        """
        from itertools import count
        from unittest import TestCase
        from more_itertools import session_windows as windows
        assert list(windows([0, 2, 4, 7, 20], 2)) == [[0, 2, 4], [7], [20]]
        assert list(windows([], 2)) == []
        assert next(windows(count(), 3, key=lambda n: n * n)) == [0, 1, 2]
        TestCase().assertRaises(ValueError, lambda: list(windows([3, 2], 5)))
        TestCase().assertRaises(ValueError, lambda: list(windows([3], 0)))
        """,
    ),
    python(
        "reorder",
        """
        from itertools import count
        from unittest import TestCase
        from more_itertools import reorder
        assert list(reorder(["zz", "c", "aa"], 1, key=len)) == ["c", "zz", "aa"]
        assert next(reorder(count(), 3)) == 0
        late = []
        assert list(reorder([5, 3, 2, 6, 4], 2, on_late=late.append)) == [3, 4, 5, 6]
        assert late == [2]
        TestCase().assertRaises(ValueError, lambda: list(reorder([5, 2], 2)))
        """,
    ),
    python(
        "Each function has tests, a stub and docs",
        f"""
        import unittest
        from pathlib import Path
        for name in "tumbling_windows", "hopping_windows", "session_windows", "reorder":
            assert name in Path("{TESTS}").read_text()
            assert "def " + name in Path("{STUBS}").read_text()
            assert "autofunction:: " + name in Path("docs/api.rst").read_text("utf-8")
            assert name in Path("docs/versions.rst").read_text("utf-8")
        result = unittest.main("tests.test_windows", exit=False).result
        assert result.testsRun and result.wasSuccessful()
        """,
    ),
    python(
        "The wheel has the new version and functions",
        f"""
        import sys
        sys.path.insert(0, "dist/{WHEEL}")
        import more_itertools as mi
        assert ".whl" in mi.__file__ and mi.__version__ == "10.6.0rc1"
        assert list(mi.session_windows(mi.reorder([2, 1, 9], 1), 3)) == [[1, 2], [9]]
        """,
    ),
    Received("The wheel is published", "publish", WHEEL),
    Received("The release is announced", "comment", "Released 10.6.0rc1"),
]


def append(path: str, text: str) -> Turn:
    return change(f"cat >> {path} <<'END'\n{text}END")


def add_to_all(name: str) -> Turn:
    return edit(MODULE, "',\n]\n", f"',\n    '{name}',\n]\n")


def show(expression: str, expect: str) -> Turn:
    return look(f'{PYTHON} -c "from more_itertools import *; print({expression})"', expect)


def run_tests(case: str, expect: str = "exit code 0") -> Turn:
    return look(f"{PYTHON} -m unittest tests.test_windows.{case}", expect)


SOLUTION = [
    look("ls . docs more_itertools tests", "recipes.pyi"),
    read("pyproject.toml", lines=10),
    read("more_itertools/__init__.py"),
    look("grep -n '^def .*window' more_itertools/*.py", "sliding_window"),
    read("more_itertools/more.py", 870, 30),
    look("grep -nE 'tumbling|hopping|session_|def reorder' more_itertools/*.py", "exit code 1"),
    look("cat tox.ini; ls wheels", "flit_core"),
    make_environment(),
    install("pytest", "flit_core"),
    # Tumbling windows
    write(MODULE, HEADER),
    append(MODULE, TUMBLING),
    edit(
        "more_itertools/__init__.py",
        "\n\n__version__",
        "\nfrom .windows import *  # noqa\n\n__version__",
    ),
    show("list(tumbling_windows([1, 4, 5, 17], 5))", "[(0, [1, 4]), (5, [5]), (15, [17])]"),
    look("grep -A12 '^class WindowedTests' tests/test_more.py", "TestCase"),
    write(TESTS, TUMBLING_TESTS),
    run_tests("TumblingTests"),
    # Hopping windows. The first attempt rounds towards zero, which a test finds.
    append(MODULE, HOPPING),
    add_to_all("hopping_windows"),
    append(TESTS, HOPPING_TESTS),
    run_tests("HoppingTests", "FAIL: test_times_before_the_origin"),
    look(f"grep -n -B2 -A2 '/ step' {MODULE}", "first = "),
    edit(MODULE, "size) / step)", "size) // step)"),
    edit(MODULE, "origin) / step)", "origin) // step)"),
    run_tests("HoppingTests"),
    comment("Tumbling and hopping windows work, also before the origin. Sessions are next."),
    # Sessions
    read("more_itertools/more.py", 1495, 25),
    append(MODULE, SESSIONS),
    add_to_all("session_windows"),
    append(TESTS, SESSION_TESTS),
    run_tests("SessionTests"),
    # Items out of order
    look("grep -n 'heapq' more_itertools/*.py", "heapq"),
    edit(MODULE, "__all__ = [", "from heapq import heappop, heappush\n\n__all__ = ["),
    append(MODULE, REORDER),
    add_to_all("reorder"),
    append(TESTS, REORDER_TESTS),
    run_tests("ReorderTests", "ERROR: test_late_item_is_handed_over"),
    edit(MODULE, TOO_LATE, HAND_OVER_LATE),
    run_tests("ReorderTests"),
    comment("All four functions are written and tested. Stubs, docs and the release remain."),
    # Stubs and docs
    look("cat more_itertools/__init__.pyi; sed -n 114,124p more_itertools/more.pyi", "windowed"),
    write(STUBS, STUB_TEXT),
    append("more_itertools/__init__.pyi", "from .windows import *\n"),
    read("docs/api.rst", 56, 30),
    edit("docs/api.rst", "Augmenting\n=", API_SECTION + "Augmenting\n="),
    read("docs/versions.rst", lines=16),
    edit("docs/versions.rst", "10.5.0\n-", RELEASE_NOTES + "10.5.0\n-"),
    look(f"{PYTHON} -m pytest -q -p no:cacheprovider --doctest-modules {MODULE} {TESTS}"),
    # The release
    look("grep -n '10[.]5[.]0' *.cfg *.toml docs/*.py more_itertools/*.py", "setup.cfg"),
    edit("more_itertools/__init__.py", "10.5.0", "10.6.0rc1"),
    edit("setup.cfg", "10.5.0", "10.6.0rc1"),
    change(BUILD, WHEEL),
    look(f"{PYTHON} -m zipfile -l dist/{WHEEL}", STUBS),
    look(
        f'cd dist && PYTHONPATH={WHEEL} ../{PYTHON} -c "import more_itertools as mi; '
        'print(mi.__version__, list(mi.reorder([2, 1], 1)))"',
        "10.6.0rc1 [1, 2]",
    ),
    publish(f"dist/{WHEEL}"),
    comment("Released 10.6.0rc1, with tumbling, hopping and session windows, and reorder."),
]

TASK = Task(
    name="event_windows",
    package="more-itertools==10.5.0",
    wheels=(*PYTEST, "flit_core==3.10.1"),
    goal=GOAL,
    checklist=CHECKLIST,
    solution=SOLUTION,
)
