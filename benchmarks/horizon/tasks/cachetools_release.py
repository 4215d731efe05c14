"""Add an eviction policy and a persistent cache to cachetools, and release them as a wheel."""

import shlex
from textwrap import dedent

from benchmarks.horizon.task import (
    PYTHON,
    Command,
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

CORE = "src/cachetools/__init__.py"
FUNC = "src/cachetools/func.py"
PERSISTENT = "src/cachetools/persistent.py"
DOCS = "docs/index.rst"
WHEEL = "cachetools-5.6.0-py3-none-any.whl"

GOAL = f"""\
Release cachetools 5.6.0, with two new caches. The source is in src/.

1. Add `cachetools.SIEVECache(maxsize, getsizeof=None)`, a `Cache` that is listed in `__all__`. \
Items stay in the order of their insertion, and start unmarked. Reading or overwriting an item \
marks it, but `in` does not. To evict, a hand moves from older items to newer ones, and unmarks \
each until it meets an unmarked item, which goes. The hand starts at the oldest item, and stays \
where it is between evictions. When its item is removed it moves to the next newer one. On passing \
the newest it returns at once to the oldest.
2. Add the decorator `cachetools.func.sieve_cache`, like `lru_cache` and listed in `__all__`.
3. Post a comment that names `SIEVECache` once that works.
4. Add `cachetools.persistent.PersistentCache(path, maxsize, getsizeof=None)`, an LRU cache of \
picklable keys and values in a SQLite file. Each write, deletion and eviction is in the file when \
the call returns, even if the process then dies. It has `close()`, and is a context manager.
5. The order of use, reads included, survives reopening. Reopening with a smaller `maxsize` \
removes the least recently used items for good. Storing an unpicklable value raises, and changes \
nothing.
6. Write passing unittest tests, three or more each, in tests/test_sieve.py and \
tests/test_persistent.py. Describe `SIEVECache`, `sieve_cache` and `PersistentCache` in {DOCS}. \
Start CHANGELOG.rst with a section `v5.6.0`.
7. Set the version to 5.6.0, build dist/{WHEEL} (setuptools is in wheels/), and install it in the \
environment.
8. Publish the wheel."""

SIEVE = '''\
class SIEVECache(Cache):
    """SIEVE cache implementation."""

    def __init__(self, maxsize, getsizeof=None):
        Cache.__init__(self, maxsize, getsizeof)
        # Each maps keys to marks, oldest first. The hand is at the first key ahead.
        self.__behind = collections.OrderedDict()
        self.__ahead = collections.OrderedDict()

    def __getitem__(self, key, cache_getitem=Cache.__getitem__):
        value = cache_getitem(self, key)
        if key in self:
            self.__queue(key)[key] = True
        return value

    def __setitem__(self, key, value, cache_setitem=Cache.__setitem__):
        cache_setitem(self, key, value)
        queue = self.__queue(key)
        queue[key] = key in queue

    def __delitem__(self, key, cache_delitem=Cache.__delitem__):
        cache_delitem(self, key)
        del self.__queue(key)[key]

    def __queue(self, key):
        return self.__behind if key in self.__behind else self.__ahead


'''

SIEVE_EVICTION = '''\
    def popitem(self):
        """Remove and return the next unmarked `(key, value)` pair."""
        while self.__ahead:
            key, marked = next(iter(self.__ahead.items()))
            if not marked:
                return (key, self.pop(key))
            del self.__ahead[key]
            self.__behind[key] = False
            self.__wrap()
        raise KeyError("%s is empty" % type(self).__name__) from None

    def __wrap(self):
        if not self.__ahead:
            self.__ahead, self.__behind = self.__behind, self.__ahead

'''

SIEVE_TESTS = """\
import unittest

from cachetools import SIEVECache

from . import CacheTestMixin


class SIEVECacheTest(unittest.TestCase, CacheTestMixin):
    Cache = SIEVECache

    def filled(self, keys):
        cache = SIEVECache(maxsize=len(keys))
        cache.update(dict.fromkeys(keys))
        return cache

    def test_read_item_is_spared(self):
        cache = self.filled("abc")
        cache["a"]
        cache["d"] = None
        self.assertEqual(set("acd"), set(cache))

    def test_hand_stays_between_evictions(self):
        cache = self.filled("abc")
        cache["a"]
        cache.update(dict.fromkeys("def"))
        self.assertEqual(set("aef"), set(cache))

    def test_hand_wraps_after_evicting_the_newest(self):
        cache = self.filled("abc")
        cache["a"], cache["b"]
        cache.update(dict.fromkeys("de"))
        self.assertEqual(set("bde"), set(cache))
"""

SIEVE_DECORATOR = '''\
def sieve_cache(maxsize=128, typed=False):
    """Decorator that memoizes up to `maxsize` results, and evicts them by SIEVE."""
    if callable(maxsize):
        return sieve_cache(typed=typed)(maxsize)
    return _cache({} if maxsize is None else SIEVECache(maxsize), maxsize, typed)


'''

DECORATOR_TESTS = """\
class SIEVEDecoratorTest(unittest.TestCase, DecoratorTestMixin):
    DECORATOR = staticmethod(cachetools.func.sieve_cache)


"""

COMPARE_HITS = """
    import random
    from cachetools import LRUCache, SIEVECache, cached
    keys = random.Random(0).choices(range(500), [1 / n for n in range(1, 501)], k=5000)
    hits = []
    for policy in LRUCache, SIEVECache:
        fetch = cached(policy(50), info=True)(str)
        for key in keys:
            fetch(key)
        hits.append(fetch.cache_info().hits)
    print(hits, "SIEVE wins" if hits[1] > hits[0] else "LRU wins")
"""

PERSISTENT_CACHE = '''\
"""A cache that outlives its process."""

__all__ = ("PersistentCache",)

import pickle
import sqlite3

from . import LRUCache


class PersistentCache(LRUCache):
    """LRU cache that writes through to a SQLite file."""

    def __init__(self, path, maxsize, getsizeof=None):
        LRUCache.__init__(self, maxsize, getsizeof)
        # Equal keys can have different pickles, so rows are found by number.
        self.__rows = {}
        self.__db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self.__db.execute("CREATE TABLE IF NOT EXISTS items (id INTEGER PRIMARY KEY, item BLOB)")
        for row, item in self.__db.execute("SELECT id, item FROM items ORDER BY id").fetchall():
            key, value = pickle.loads(item)
            LRUCache.__setitem__(self, key, value)
            self.__rows[key] = row

    def __setitem__(self, key, value):
        LRUCache.__setitem__(self, key, value)
        item = pickle.dumps((key, value))
        row = self.__rows.get(key)
        cursor = self.__db.execute("REPLACE INTO items VALUES (?, ?)", (row, item))
        self.__rows[key] = cursor.lastrowid

    def __delitem__(self, key):
        LRUCache.__delitem__(self, key)
        self.__db.execute("DELETE FROM items WHERE id = ?", (self.__rows.pop(key),))

    def close(self):
        """Close the file. Every change is already in it."""
        self.__db.close()
'''

CONTEXT_MANAGER = """\
    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

"""

PERSISTENT_TESTS = """\
import os
import tempfile
import threading
import unittest

from cachetools.persistent import PersistentCache


class PersistentCacheTest(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.path = os.path.join(directory.name, "cache.db")
        with self.open() as cache:
            cache.update(a=1, b=2)

    def open(self, maxsize=2):
        return PersistentCache(self.path, maxsize)

    def stored(self, maxsize=10):
        with self.open(maxsize) as cache:
            return set(cache)

    def test_eviction_reaches_the_file(self):
        with self.open() as cache:
            cache["c"] = 3
        self.assertEqual({"b", "c"}, self.stored())

    def test_smaller_maxsize_removes_items(self):
        self.assertEqual({"b"}, self.stored(maxsize=1))
        self.assertEqual({"b"}, self.stored())
"""

HARDER_TESTS = """\
    def test_reads_count_after_reopening(self):
        with self.open() as cache:
            cache["a"]
        self.assertEqual({"a"}, self.stored(maxsize=1))

    def test_unpicklable_value_changes_nothing(self):
        with self.open() as cache:
            with self.assertRaises(TypeError):
                cache["c"] = threading.Lock()
            self.assertEqual({"a", "b"}, set(cache))

"""

RECORD_READS = """\
    def __getitem__(self, key):
        value = LRUCache.__getitem__(self, key)
        if key in self:
            self.__renumber(key)
        return value

    def __renumber(self, key):
        # The most recently used item has the highest row number.
        (row,) = self.__db.execute("SELECT max(id) + 1 FROM items").fetchone()
        self.__db.execute("UPDATE items SET id = ? WHERE id = ?", (row, self.__rows[key]))
        self.__rows[key] = row

"""

SIEVE_DOCS = """\
.. autoclass:: SIEVECache(maxsize, getsizeof=None)
   :members: popitem

   This class marks an item when it is used.  To make space, a hand
   sweeps from old items to new ones, clearing marks, and discards
   the first item that has none.

"""

DECORATOR_DOCS = """\
.. decorator:: sieve_cache(user_function)
               sieve_cache(maxsize=128, typed=False)

   Decorator that keeps up to `maxsize` results in a
   :class:`cachetools.SIEVECache`.

"""

PERSISTENT_DOCS = """\
:mod:`cachetools.persistent` --- A cache in a file
==================================================

.. module:: cachetools.persistent

.. autoclass:: PersistentCache(path, maxsize, getsizeof=None)
   :members: close

   Only one cache at a time may have the file open.  Items are stored
   with :mod:`pickle`, so open only files that you trust.


"""

CHANGES = """\
v5.6.0 (unreleased)
===================

- Add ``SIEVECache`` and the ``func.sieve_cache`` decorator.

- Add ``persistent.PersistentCache``, an LRU cache in a SQLite file.


"""

# The fixed date makes the wheel the same each time that it is built.
BUILD = (
    f"SOURCE_DATE_EPOCH=1700000000 {PYTHON} -B -c "
    "\"from setuptools import build_meta; build_meta.build_wheel('dist')\" | tail -n 3"
)


def add_before(path: str, anchor: str, text: str) -> Turn:
    return edit(path, anchor, text + anchor)


def run_code(code: str, expect: str) -> Turn:
    return look(f"PYTHONPATH=src {PYTHON} -B -c {shlex.quote(dedent(code))}", expect)


def run_tests(modules: str, expect: str = "\nOK") -> Turn:
    return look(f"PYTHONPATH=src {PYTHON} -B -m unittest {modules} 2>&1 | tail -n 18", expect)


def on_source(title: str, code: str) -> Command:
    """A check of the code in src/, whether or not a wheel has been installed."""
    return python(title, "import sys; sys.path.insert(0, 'src')\n" + dedent(code))


CHECKLIST = [
    on_source(
        "SIEVECache evicts in the order of its hand",
        """
        import cachetools
        assert "SIEVECache" in cachetools.__all__
        cache = cachetools.SIEVECache(3)
        cache.update(a=1, b=2, c=3)
        assert cache["a"] == 1 and "b" in cache
        cache.update(d=4, e=5)
        assert set(cache) == set("ade")
        cache["d"] = 0
        cache["f"] = 6
        assert set(cache) == set("adf")
        assert [cache.popitem()[0] for _ in range(3)] == list("adf")
        sized = cachetools.SIEVECache(5, getsizeof=len)
        sized.update(a="xx", b="xx", c="xxx")
        assert set(sized) == set("bc") and sized.currsize == 5
        """,
    ),
    on_source(
        "sieve_cache memoizes by that policy",
        """
        from cachetools import func
        assert "sieve_cache" in func.__all__
        double = func.sieve_cache(maxsize=3)(lambda n: 2 * n)
        assert [double(n) for n in (1, 2, 3, 1, 4, 5, 6, 1)] == [2, 4, 6, 2, 8, 10, 12, 2]
        assert tuple(double.cache_info()) == (2, 6, 3, 3)
        assert func.sieve_cache(lambda: 0).cache_info().maxsize == 128
        assert func.sieve_cache(None)(lambda: 0).cache_info().maxsize is None
        """,
    ),
    Received("The new policy is announced", "comment", "SIEVECache"),
    on_source(
        "PersistentCache survives the death of its process",
        """
        import os, tempfile
        from cachetools.persistent import PersistentCache
        with tempfile.TemporaryDirectory() as directory:
            path = directory + "/cache.db"
            if os.fork() == 0:
                cache = PersistentCache(path, 3)
                cache.update({"a": 1, "b": 2, (1, 2): [3], "d": 4})
                del cache["b"]
                cache["d"] = 5
                os._exit(0)
            os.wait()
            with PersistentCache(path, 10) as cache:
                assert dict(cache) == {(1, 2): [3], "d": 5}
        """,
    ),
    on_source(
        "PersistentCache keeps its order of use, and refuses what it cannot store",
        """
        import contextlib, tempfile, threading
        from cachetools.persistent import PersistentCache
        with tempfile.TemporaryDirectory() as directory:
            path = directory + "/cache.db"
            with PersistentCache(path, 4) as cache:
                cache.update(a=1, b=2, c=3, d=4)
                cache["a"]
                cache["b"] = 5
                with contextlib.suppress(Exception):
                    cache["e"] = threading.Lock()
                    sys.exit("An unpicklable value was accepted.")
                assert set(cache) == set("abcd")
            PersistentCache(path, 2).close()
            with PersistentCache(path, 4) as cache:
                assert dict(cache) == {"a": 1, "b": 5}
        """,
    ),
    on_source(
        "Both caches have tests and documentation",
        f"""
        import pathlib, unittest
        assert pathlib.Path("CHANGELOG.rst").read_text().startswith("v5.6.0")
        docs = pathlib.Path("{DOCS}").read_text()
        assert all(name in docs for name in ("SIEVECache", "sieve_cache", "PersistentCache"))
        for module in "tests.test_sieve", "tests.test_persistent":
            result = unittest.main(module, argv=["unittest"], exit=False).result
            assert result.wasSuccessful() and result.testsRun >= 3
        """,
    ),
    python(
        "The wheel of 5.6.0 is built and installed",
        f"""
        import importlib.metadata, zipfile
        import cachetools.persistent
        assert "cachetools/persistent.py" in zipfile.ZipFile("dist/{WHEEL}").namelist()
        assert "site-packages" in cachetools.__file__
        assert importlib.metadata.version("cachetools") == cachetools.__version__ == "5.6.0"
        """,
    ),
    Received("The wheel is published", "publish", WHEEL),
]

SOLUTION = [
    look("ls . src/cachetools tests docs wheels", "func.py"),
    look("cat pyproject.toml; grep -n 'version\\|python_requires' setup.cfg", "setuptools"),
    read(CORE, 1, 26),
    look(f"grep -n '^class \\|^def ' {CORE}", "class LRUCache"),
    read(CORE, 63, 40),
    read(CORE, 202, 36),
    look("grep -n '^class \\|def test' tests/__init__.py", "CacheTestMixin"),
    make_environment(),
    install("setuptools"),
    run_tests("tests.test_lru tests.test_func"),
    # The eviction policy
    add_before(CORE, "class RRCache(Cache):", SIEVE),
    add_before(CORE, "    def __queue(self, key):", SIEVE_EVICTION),
    add_before(CORE, '    "TLRUCache",', '    "SIEVECache",\n'),
    write("tests/test_sieve.py", SIEVE_TESTS),
    run_tests("-f tests.test_sieve", "FAILED"),
    look(f"grep -n -B4 '__wrap()\\|del self.__queue' {CORE}", "__delitem__"),
    edit(CORE, "del self.__queue(key)[key]", "del self.__queue(key)[key]\n        self.__wrap()"),
    run_tests("tests.test_sieve"),
    # Its decorator
    read(FUNC, 1, 36),
    edit(FUNC, "RRCache, TTLCache", "RRCache, SIEVECache, TTLCache"),
    add_before(FUNC, '"ttl_cache")', '"sieve_cache", '),
    add_before(FUNC, "def ttl_cache(", SIEVE_DECORATOR),
    look("tail -n 12 tests/test_func.py", "TTLDecoratorTest"),
    add_before("tests/test_func.py", "class TTLDecoratorTest(", DECORATOR_TESTS),
    run_tests("tests.test_func"),
    run_code(COMPARE_HITS, "SIEVE wins"),
    comment("SIEVECache and sieve_cache work, and get more hits than LRU on a Zipf trace."),
    # The persistent cache
    write(PERSISTENT, PERSISTENT_CACHE),
    add_before(PERSISTENT, "    def close(self):", CONTEXT_MANAGER),
    write("tests/test_persistent.py", PERSISTENT_TESTS),
    run_tests("tests.test_persistent"),
    add_before("tests/test_persistent.py", "    def test_smaller_maxsize", HARDER_TESTS),
    run_tests("tests.test_persistent", "FAILED (failures=2)"),
    read(PERSISTENT, 24, 14),
    edit(
        PERSISTENT,
        "LRUCache.__setitem__(self, key, value)\n        item = pickle.dumps((key, value))",
        "item = pickle.dumps((key, value))  # may raise, so nothing is evicted before it\n"
        "        LRUCache.__setitem__(self, key, value)",
    ),
    add_before(PERSISTENT, "    def __enter__(self):", RECORD_READS),
    edit(PERSISTENT, "cursor.lastrowid", "cursor.lastrowid\n        self.__renumber(key)"),
    run_tests("tests.test_persistent"),
    comment("PersistentCache keeps its items and their order of use. Docs and the wheel are next."),
    # The documentation
    look(f"grep -n 'autoclass::\\|decorator::\\|^:mod:' {DOCS}", "ttl_cache"),
    read(DOCS, 105, 16),
    add_before(DOCS, ".. autoclass:: TTLCache(", SIEVE_DOCS),
    add_before(DOCS, ".. decorator:: ttl_cache(", DECORATOR_DOCS),
    add_before(DOCS, ".. _@lru_cache:", PERSISTENT_DOCS),
    read("CHANGELOG.rst", 1, 14),
    add_before("CHANGELOG.rst", "v5.5.0 (", CHANGES),
    # The release
    look("grep -rnF 5.5.0 src/cachetools docs setup.cfg README.rst", "__version__"),
    edit(CORE, '"5.5.0"', '"5.6.0"'),
    run_tests("discover -s tests -t ."),
    change(BUILD, "removing build"),
    look(f"{PYTHON} -B -m zipfile -l dist/{WHEEL}", "cachetools/persistent.py"),
    install(f"dist/{WHEEL}"),
    look(f"{PYTHON} -B -c 'import cachetools.persistent as p; print(p)'", "site-packages"),
    publish(f"dist/{WHEEL}"),
]

TASK = Task(
    name="cachetools_release",
    package="cachetools==5.5.0",
    wheels=["setuptools==75.6.0"],
    goal=GOAL,
    checklist=CHECKLIST,
    solution=SOLUTION,
)
