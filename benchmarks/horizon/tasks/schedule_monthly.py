"""Split schedule's one module into a package, and then add monthly jobs."""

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
    python,
    read,
    write,
)

GOAL = """\
This is the source of `schedule`. Reorganise it, then add monthly jobs. The existing tests must \
pass throughout. Install pytz, so that those of time zones are not skipped.

1. Move test_schedule.py to tests/test_schedule.py. Add an executable, scripts/test, that runs the \
unittest tests in tests/ in the project's environment, and fails if they do.
2. Rename HISTORY.rst to CHANGELOG.rst, and leave HISTORY.rst as a relative symbolic link to it. \
Delete schedule.egg-info. Make MANIFEST.in name CHANGELOG.rst, and not the tests' old place.
3. Split schedule/__init__.py into exceptions.py (the three errors and CancelJob), dates.py (the \
weekday helpers), job.py (Job), scheduler.py (Scheduler) and defaults.py (default_scheduler, jobs \
and the shortcuts such as every). Leave no other module. __init__.py defines no class or function, \
and all that it defined can still be imported from it. Then post a comment with the words \
"Split finished".
4. Add `every().month` and `every(n).months`. `month` raises IntervalError unless the interval is \
1. `.on(day)` sets the day of the month, which is otherwise the day on which `do` was called. A \
month that is too short uses its last day, and later months go back to the day that was asked for. \
With an interval of 1 the next run is the first such moment after now. With n > 1 it is in the \
nth month after this one. `on` raises ScheduleValueError unless the job is monthly and the day is \
an integer from 1 to 31.
5. Make `.at("HH:MM")` and `.at("HH:MM:SS")` work on monthly jobs, with a time zone too, where the \
time of day must hold across a change to summer time.
6. Test monthly jobs in tests/test_monthly.py. Show `.month.on(` in README.rst, and mention \
"monthly jobs" in CHANGELOG.rst. Then post a comment with the words "Monthly jobs finished"."""

TEST_SCRIPT = """\
#!/bin/sh
# Runs the tests in the project's environment. Arguments go to unittest.
cd "$(dirname "$0")/.." || exit
exec .venv/bin/python -m unittest discover --start-directory tests --top-level-directory . "$@"
"""

EXCEPTIONS_HEADER = '''\
"""Errors, and the value with which a job cancels itself."""
'''

DATES_HEADER = '''\
"""Calendar arithmetic."""

import datetime

from .exceptions import ScheduleValueError
'''

JOB_HEADER = '''\
"""A periodic job, and the builder methods that configure it."""

from __future__ import annotations

import datetime
import functools
import logging
import random
import re
from collections.abc import Hashable
from typing import TYPE_CHECKING, Callable, List, Optional, Set, Union

from .dates import _move_to_next_weekday
from .exceptions import IntervalError, ScheduleError, ScheduleValueError

if TYPE_CHECKING:
    from .scheduler import Scheduler

logger = logging.getLogger("schedule")
'''

SCHEDULER_HEADER = '''\
"""The scheduler, which holds jobs and runs those that are due."""

import datetime
import logging
import time
from collections.abc import Hashable
from typing import List, Optional

from .exceptions import CancelJob
from .job import Job

logger = logging.getLogger("schedule")
'''

DEFAULTS_HEADER = '''\
"""The default scheduler, and shortcuts to its methods."""

import datetime
from collections.abc import Hashable
from typing import List, Optional

from .job import Job
from .scheduler import Scheduler
'''

EXPORTS = """\
from .dates import _move_to_next_weekday, _weekday_index
from .defaults import (
    cancel_job,
    clear,
    default_scheduler,
    every,
    get_jobs,
    idle_seconds,
    jobs,
    next_run,
    repeat,
    run_all,
    run_pending,
)
from .exceptions import CancelJob, IntervalError, ScheduleError, ScheduleValueError
from .job import Job
from .scheduler import Scheduler, logger
"""

COMPARE_NAMES = """\
import schedule, schedule._legacy as old
lost = [name for name in dir(old) if not hasattr(schedule, name)]
print("only in the old module:", *lost)"""

MOVE_TO_MONTH = '''\
def _move_to_month(moment: datetime.datetime, months: int, day: int):
    """
    Move ahead by some months, to the given day or the last of a shorter month.
    """
    year, index = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    last_day = calendar.monthrange(year, index + 1)[1]
    return moment.replace(year=year, month=index + 1, day=min(day, last_day))


'''

DAY_OF_MONTH = """\
        # Day to run the job on. Only relevant when unit is 'months'.
        self.day_of_month: Optional[int] = None

"""

MONTH_UNITS = """\
    def month(self):
        if self.interval != 1:
            raise IntervalError("Use months instead of month")
        return self.months

    @property
    def months(self):
        self.unit = "months"
        return self

    @property
"""

ON = '''\
    def on(self, day: int):
        """
        Specify the day on which a monthly job runs.

        :param day: From 1 to 31. A shorter month uses its last day.
        :return: The invoked job instance
        """
        if self.unit != "months":
            raise ScheduleValueError("on() is only for monthly jobs")
        if not isinstance(day, int) or not 1 <= day <= 31:
            raise ScheduleValueError("The day must be an integer from 1 to 31")
        self.day_of_month = day
        return self

'''

NEXT_MONTHLY_RUN = '''\
    def _next_monthly_run(self, now: datetime.datetime, interval: int):
        """
        Months differ in length, so a timedelta cannot step through them.
        """
        if self.day_of_month is None:
            self.day_of_month = now.day
        months = 0 if interval == 1 else interval
        while True:
            moment = _move_to_month(now, months, self.day_of_month)
            moment = self._move_to_at_time(moment)
            if moment > now:
                return moment
            months += 1

'''

FIXED_PERIOD = """\
        period = datetime.timedelta(**{self.unit: interval})
        if interval != 1:
            next_run += period
"""

MONTHLY_OR_FIXED_PERIOD = """\
        if self.unit == "months":
            next_run = self._next_monthly_run(now, interval)
        else:
            period = datetime.timedelta(**{self.unit: interval})
            if interval != 1:
                next_run += period
            while next_run <= now:
                next_run += period
"""

MONTHLY_TESTS = '''\
"""Unit tests for monthly jobs."""

from unittest import TestCase

from schedule import IntervalError, Scheduler, ScheduleValueError

from .test_schedule import make_mock_job, mock_datetime


def first_run(job, *now):
    with mock_datetime(*now):
        return str(job.do(make_mock_job()).next_run)


class MonthlyTests(TestCase):
    def setUp(self):
        self.every = Scheduler().every

    def test_runs_this_month_if_the_day_is_ahead(self):
        job = self.every().month.on(20)
        self.assertEqual(first_run(job, 2024, 1, 15, 8, 0), "2024-01-20 08:00:00")

    def test_interval_crosses_the_year(self):
        job = self.every(3).months
        self.assertEqual(first_run(job, 2024, 11, 5, 8, 0), "2025-02-05 08:00:00")

    def test_short_month_does_not_move_later_runs(self):
        job = self.every().month
        self.assertEqual(first_run(job, 2024, 1, 31, 8, 0), "2024-02-29 08:00:00")
        with mock_datetime(2024, 2, 29, 8, 0):
            job.run()
        self.assertEqual(str(job.next_run), "2024-03-31 08:00:00")

    def test_at_sets_the_time_of_day(self):
        job = self.every().month.on(1).at("09:30")
        self.assertEqual(first_run(job, 2024, 1, 15, 8, 0), "2024-02-01 09:30:00")

    def test_time_of_day_holds_in_summer_time(self):
        job = self.every().month.on(1).at("09:30", "Europe/Berlin")
        self.assertEqual(first_run(job, 2024, 3, 15, 8, 0), "2024-04-01 09:30:00")

    def test_bad_input_is_refused(self):
        self.assertRaises(IntervalError, lambda: self.every(2).month)
        self.assertRaises(ScheduleValueError, self.every().month.on, 32)
        self.assertRaises(ScheduleValueError, self.every().week.on, 1)
        self.assertRaises(ScheduleValueError, self.every().month.at, "25:00")
'''

CHANGELOG_ENTRY = """\
Unreleased
++++++++++

- Add monthly jobs: ``every().month.on(31).at("09:30")``
- Split the module into a package. Imports from ``schedule`` work as before.


"""

STOPPED_CLOCK = """\
import datetime, os, time
os.environ["TZ"] = "UTC0"
time.tzset()

class Clock(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls.moment.astimezone(tz) if tz else cls.moment

datetime.datetime = Clock
from schedule import IntervalError, ScheduleValueError, every

def next_run(job, now):
    Clock.moment = Clock.fromisoformat(now)
    job.run() if job.job_func else job.do(int)
    return str(job.next_run)

def raises(error, call):
    try:
        call()
    except error:
        return True
"""

JOB = "schedule/job.py"
ALL_TESTS = "scripts/test 2>&1 | tail -n 4"
MONTHLY_ONLY = "scripts/test --pattern test_monthly.py 2>&1 | grep -E '^(ERROR|FAIL|OK|Ran|sched)'"


def extract(module: str, header: str, lines: str) -> Turn:
    """Makes a module from a header and a range of the old module's lines."""
    copy = f"sed -n '{lines}p' schedule/__init__.py"
    return change(f"{{ cat && {copy}; }} > schedule/{module}.py <<'EOF'\n{header}\n\nEOF")


def insert_before(path: str, anchor: str, text: str) -> Turn:
    return edit(path, anchor, text + anchor)


def with_stopped_clock(title: str, code: str) -> Command:
    return python(title, STOPPED_CLOCK + dedent(code))


CHECKLIST = [
    Command(
        "The moved tests pass with pytz, and have a script",
        "test -f tests/test_schedule.py && test ! -e test_schedule.py && test -x scripts/test"
        f" && {PYTHON} -c 'import pytz' && {PYTHON} -m unittest tests/test_schedule.py",
    ),
    python(
        "The changelog is renamed and linked, and the stale metadata is gone",
        """
        import os
        assert os.readlink("HISTORY.rst") in ("CHANGELOG.rst", "./CHANGELOG.rst")
        assert "1.2.2" in open("HISTORY.rst", encoding="utf-8").read()
        assert not os.path.exists("schedule.egg-info")
        manifest = open("MANIFEST.in").read().split()
        assert "CHANGELOG.rst" in manifest and "test_schedule.py" not in manifest
        """,
    ),
    python(
        "The module is split, and its names still import",
        """
        import os, schedule
        homes = {
            "exceptions": "ScheduleError ScheduleValueError IntervalError CancelJob",
            "dates": "_move_to_next_weekday _weekday_index",
            "job": "Job",
            "scheduler": "Scheduler",
            "defaults": "every run_pending run_all get_jobs clear cancel_job next_run repeat",
        }
        for module, names in homes.items():
            for name in names.split():
                assert getattr(schedule, name).__module__ == "schedule." + module, name
        modules = {name[:-3] for name in os.listdir("schedule") if name.endswith(".py")}
        assert modules == {"__init__", *homes}, modules
        assert schedule.jobs is schedule.default_scheduler.jobs
        """,
    ),
    Received("The split is reported", "comment", "Split finished"),
    with_stopped_clock(
        "Monthly jobs keep their day through short months",
        """
        assert next_run(every().month.on(20), "2023-01-15 08:00") == "2023-01-20 08:00:00"
        assert next_run(every().month.on(10), "2023-12-15 08:00") == "2024-01-10 08:00:00"
        assert next_run(every(3).months.on(30), "2023-11-05 08:00") == "2024-02-29 08:00:00"
        job = every().month
        assert next_run(job, "2023-01-31 08:00") == "2023-02-28 08:00:00"
        assert next_run(job, "2023-02-28 08:00") == "2023-03-31 08:00:00"
        assert raises(IntervalError, lambda: every(2).month)
        assert raises(ScheduleValueError, lambda: every().day.on(1))
        for day in 0, 32, "1":
            assert raises(ScheduleValueError, lambda: every().month.on(day))
        """,
    ),
    with_stopped_clock(
        "Monthly jobs take a time of day and a time zone",
        """
        job = every().month.on(15).at("09:30:10")
        assert next_run(job, "2023-01-15 08:00") == "2023-01-15 09:30:10"
        assert next_run(job, "2023-01-15 10:00") == "2023-02-15 09:30:10"
        job = every().month.on(1).at("09:30", "America/New_York")
        assert next_run(job, "2023-02-20 08:00") == "2023-03-01 14:30:00"
        assert next_run(job, "2023-03-01 15:00") == "2023-04-01 13:30:00"
        """,
    ),
    Command(
        "Monthly jobs are tested and documented",
        "grep -qF '.month.on(' README.rst && grep -qi 'monthly jobs' CHANGELOG.rst"
        " && grep -q 'def test' tests/test_monthly.py && scripts/test",
    ),
    Received("Monthly jobs are reported", "comment", "Monthly jobs finished"),
]

SOLUTION = [
    look("ls . schedule wheels", "test_schedule.py"),
    look("wc -l schedule/*.py test_schedule.py", "945"),
    look("grep -nE '^(class |def |[a-z_]+ = )' schedule/__init__.py", "209:class Job"),
    read("schedule/__init__.py", 39, 14),
    read("test_schedule.py", 1, 30),
    look("cat MANIFEST.in && grep -n packages setup.py", "include test_schedule.py"),
    look("grep -n 'pytz' pyproject.toml && grep -n 'schedule\\._' test_schedule.py", "timezone"),
    make_environment(),
    install("pytz"),
    look(f"{PYTHON} -m unittest test_schedule 2>&1 | tail -n 4", "\nOK"),
    # The layout.
    change("mkdir tests scripts && touch tests/__init__.py && mv test_schedule.py tests/"),
    write("scripts/test", TEST_SCRIPT),
    change("chmod +x scripts/test"),
    look(ALL_TESTS, "\nOK"),
    look("grep -rn HISTORY MANIFEST.in pyproject.toml setup.py schedule.egg-info", "SOURCES.txt"),
    change("mv HISTORY.rst CHANGELOG.rst && ln -s CHANGELOG.rst HISTORY.rst"),
    change("rm -r schedule.egg-info"),
    edit("MANIFEST.in", "include test_schedule.py", "include CHANGELOG.rst\ngraft tests"),
    look("ls -l HISTORY.rst scripts/test", "HISTORY.rst -> CHANGELOG.rst"),
    comment("The tests are in tests/ and pass with scripts/test. Next I will split the module."),
    # The split.
    extract("exceptions", EXCEPTIONS_HEADER, "53,76"),
    read("schedule/__init__.py", 914, 32),
    extract("dates", DATES_HEADER, "916,945"),
    extract("job", JOB_HEADER, "209,830"),
    extract("scheduler", SCHEDULER_HEADER, "79,206"),
    extract("defaults", DEFAULTS_HEADER, "836,913"),
    change("mv schedule/__init__.py schedule/_legacy.py"),
    change(
        f"{{ head -n 40 schedule/_legacy.py && cat; }} > schedule/__init__.py <<'EOF'\n{EXPORTS}EOF"
    ),
    look(ALL_TESTS, "FAILED"),
    look("scripts/test 2>&1 | grep '^NameError' | sort -u", "'CancelJob' is not defined"),
    edit(JOB, "import IntervalError,", "import CancelJob, IntervalError,"),
    look(f"{PYTHON} -c '{COMPARE_NAMES}'", "module: Callable Hashable List"),
    change("rm schedule/_legacy.py"),
    look(ALL_TESTS, "\nOK"),
    comment("Split finished: five modules, the same imports, and the tests pass unchanged."),
    # Monthly jobs.
    look(f"grep -n 'self.unit [=!in]' {JOB}", "self.unit not in"),
    look(f"grep -A 36 'def _schedule_next_run' {JOB}", "timedelta"),
    write("tests/test_monthly.py", MONTHLY_TESTS),
    edit("schedule/dates.py", "import datetime\n", "import calendar\nimport datetime\n"),
    insert_before("schedule/dates.py", "def _weekday_index", MOVE_TO_MONTH),
    edit(JOB, "from .dates import ", "from .dates import _move_to_month, "),
    insert_before(JOB, "        # optional time of final run", DAY_OF_MONTH),
    insert_before(JOB, "    def monday(", MONTH_UNITS),
    insert_before(JOB, "    def to(", ON),
    insert_before(JOB, "    def _move_to_at_time(", NEXT_MONTHLY_RUN),
    edit(JOB, FIXED_PERIOD, MONTHLY_OR_FIXED_PERIOD),
    change(
        f"""sed -i -e 's/"days", "weeks")/"days", "weeks", "months")/'"""
        f" -e 's/and `weeks`/`weeks`, and `months`/'"
        f" -e '/^        while next_run <= now:/,+2d' {JOB}"
    ),
    look(MONTHLY_ONLY, "FAILED (errors=2)"),
    look(f"grep -A 20 'def _move_to_at_time' {JOB}", 'kwargs["hour"]'),
    change(
        """sed -i -e 's/self.unit == "days" or/self.unit in ("days", "months") or/'"""
        """ -e 's/\\([[(]\\)"days", "hours"/\\1"months", "days", "hours"/'"""
        f" -e 's/are `days`/are `months`, `days`/' {JOB}"
    ),
    look(MONTHLY_ONLY, "\nOK"),
    look("grep -n 'schedule.every' README.rst", "monday"),
    insert_before(
        "README.rst",
        "    schedule.every().monday",
        '    schedule.every().month.on(31).at("09:30").do(job)\n',
    ),
    read("HISTORY.rst", 1, 12),
    insert_before("CHANGELOG.rst", "1.2.2 (", CHANGELOG_ENTRY),
    look("grep -n monthly HISTORY.rst", "Add monthly jobs"),
    look(ALL_TESTS, "\nOK"),
    comment("Monthly jobs finished, with on(), at() and time zones. Short months use their end."),
]

TASK = Task(
    name="schedule_monthly",
    package="schedule==1.2.2",
    wheels=["pytz==2024.2"],
    goal=GOAL,
    checklist=CHECKLIST,
    solution=SOLUTION,
)
