"""Schedules, on a clock that stands still until the test moves it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

import outlast
from outlast.runtime.settings import Settings
from outlast.runtime.triggers import declared
from outlast.runtime.triggers.ticks import Ticks
from outlast.runtime.triggers.timing import Timing
from outlast.store.store import Store

HOUR = 3600
START = datetime(2030, 1, 1, 0, 30, tzinfo=UTC).timestamp()


@outlast.task
async def digest(to: str = "all") -> None:
    pass


class App:
    """Deploys and fires as a worker does, but executes no run."""

    def __init__(self, store, settings, client):
        self.store, self.client, self.ticks = store, client, Ticks(store, settings)
        self.now = START

    def deploy(self, job=None, **arguments):
        declared._declared.clear()
        if arguments:
            outlast.schedule(job or digest(), "s", **arguments)
        self.store.declarations.register("worker", 10**9, declared.declared_set(())).result()
        self.after(0)

    def after(self, hours):
        """Gives the hour of each tick that has a run."""
        self.now += hours * HOUR
        for stored in self.store.schedules.in_force().values():
            self.ticks.fire(stored)
        return [int(run.labels["scheduled_at"][11:13]) for run in self.runs()]

    def runs(self):
        return self.client.list(labels={"schedule": "s"})

    def end_last(self):
        self.client.get(self.runs()[-1].id).cancel()


@pytest.fixture
def app(store_location, tmp_path, monkeypatch):
    settings = Settings.load(store_location, tmp_path / "work")
    with (
        closing(Store(settings.store, workdir=settings.workdir)) as store,
        outlast.sync.connect(store_location) as client,
    ):
        app = App(store, settings, client)
        monkeypatch.setattr(Store, "now", lambda _: app.now)
        yield app


@pytest.mark.stores
def test_a_tick_is_one_run_with_its_options_though_two_workers_see_it(app):
    app.deploy(digest("me"), cron="0 * * * *", labels={"team": "a"}, deadline=timedelta(hours=1))
    [seen_by_both] = app.store.schedules.in_force().values()
    assert app.after(0.5) == [1]
    app.now += HOUR
    app.ticks.fire(seen_by_both)
    [run] = app.runs()
    state = app.client.get(run.id).state()
    assert (state.id, state.input) == ("s@2030-01-01T01:00:00Z", {"to": "me"})
    assert state.labels == {"schedule": "s", "scheduled_at": "2030-01-01T01:00:00Z", "team": "a"}
    assert state.deadline == datetime(2030, 1, 1, 2, tzinfo=UTC)


@pytest.mark.parametrize(
    ("overlap", "while_busy", "once_ended"),
    [("skip", [1], [1]), ("queue", [1], [1, 2]), ("allow", [1, 2, 3], [1, 2, 3])],
)
def test_overlap(app, overlap, while_busy, once_ended):
    app.deploy(every=HOUR, overlap=overlap)
    assert [app.after(1) for _ in range(3)][-1] == while_busy
    app.end_last()
    assert app.after(0) == once_ended
    app.end_last()
    assert app.after(1) == [*once_ended, 3 if overlap == "queue" else 4]


@pytest.mark.parametrize(("catch_up", "hours"), [(0, []), (1, [9]), (3, [7, 8, 9])])
def test_after_downtime_the_latest_ticks_run_one_at_a_time(app, catch_up, hours):
    app.deploy(cron="0 * * * *", catch_up=catch_up)
    assert app.after(9) == hours[:1]
    for _ in hours:
        app.end_last()
        app.after(0)
    assert app.after(0.5) == [*hours, 10]


@pytest.mark.stores
def test_a_pause_outlasts_a_deploy_and_its_ticks_are_skipped(app):
    app.deploy(every=HOUR)
    assert app.client.pause_schedule("s").next_at is None
    app.deploy(digest("others"), every=HOUR)
    assert app.after(2) == []
    app.client.resume_schedule("s")
    assert (app.after(0), app.after(1)) == ([], [3])


def test_each_trigger_is_a_run_which_a_tick_does_not_overlap(app):
    app.deploy(every=HOUR)
    ids = [app.client.trigger_schedule("s").last_run.id for _ in range(2)]
    assert ids == [run.id for run in app.runs()]
    app.end_last()
    assert app.after(1) == [0, 0]
    with pytest.raises(outlast.UsageError, match="outlast schedules"):
        app.client.trigger_schedule("other")


@pytest.mark.stores
def test_triggers_with_one_key_share_one_run_which_a_tick_does_not_overlap(app):
    app.deploy(every=HOUR)
    with ThreadPoolExecutor(4) as pool:
        replies = [*pool.map(lambda key: app.ticks.trigger_once("s", key), "aaaaba")]

    assert [reply.last_run.id for reply in replies] == [f"s@{key}" for key in "aaaaba"]
    app.end_last()
    assert app.after(1) == [0, 0]


@pytest.mark.stores
def test_a_deploy_keeps_a_missed_tick_only_if_the_timing_is_the_same(app):
    app.deploy(every=HOUR, overlap="allow")
    app.now += HOUR
    app.deploy(digest("others"), every=HOUR, overlap="allow")
    assert app.after(0) == [1]
    app.now += HOUR
    app.deploy(cron="15 * * * *", overlap="allow")
    assert (app.after(0), app.after(1)) == ([1], [1, 3])


@pytest.mark.stores
def test_a_removed_schedule_is_not_fired_by_a_worker_that_had_read_it(app):
    app.deploy(every=HOUR)
    [old] = app.store.schedules.in_force().values()
    app.deploy()
    app.now += HOUR
    app.ticks.fire(old)
    assert (app.runs(), app.client.schedules()) == ([], [])


@pytest.mark.parametrize("day", [datetime(2030, 3, 30, 12), datetime(2030, 10, 26, 12)])
@pytest.mark.parametrize("step", [420, 86_400])
def test_one_tick_on_a_day_when_clocks_change(day, step):
    timing, start = (
        Timing("30 2 * * *", None, "Europe/Oslo"),
        int(day.replace(tzinfo=UTC).timestamp()),
    )
    looks = range(start, start + 86_400, step)
    assert len([tick for at in looks for tick in timing.latest(9, at, at + step)]) == 1


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"cron": "61 * * * *"}, 'cron="0 3'),
        ({"cron": "nightly"}, 'cron="0 3'),
        ({"cron": "0 0 30 2 *"}, 'cron="0 3'),
        ({}, "every=600"),
        ({"cron": "0 3 * * *", "every": 5}, "every=600"),
        ({"every": 0}, "every=600"),
        ({"every": float("nan")}, "every=600"),
        ({"every": 5, "timezone": "Oslo"}, "Europe/Oslo"),
        ({"every": 5, "timezone": "../x"}, "Europe/Oslo"),
        ({"every": 5, "overlap": "wait"}, '"queue"'),
        ({"every": 5, "catch_up": -1}, "from 0"),
        ({"every": 5, "labels": {"a b": "c"}}, "customer=acme"),
        ({"every": 5, "start_at": 5}, "no start_at"),
    ],
)
def test_a_bad_declaration_is_refused_with_a_good_one(arguments, advice):
    with pytest.raises(outlast.UsageError, match=advice):
        outlast.schedule(digest(), "s", **arguments)


def test_two_schedules_with_one_id_are_refused():
    outlast.schedule(digest(), "s", every=5)
    with pytest.raises(outlast.UsageError, match="Two schedules"):
        outlast.schedule(digest(), "s", every=6)


def test_run_fires_no_schedule(here):
    outlast.schedule(digest(), "s", every=0.1)
    here.run(digest())
    with outlast.sync.connect(here.store) as client:
        assert (client.schedules(), len(client.list())) == ([], 1)
