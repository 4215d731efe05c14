import gc
import os
from fnmatch import fnmatch

import pytest

from bootstrap.packages import SERVERS
from outlast.runtime.triggers import declared
from tests.support import event_loop, skips
from tests.support.servers import MinIO, PgBouncer, Postgres, PostgresWithPgvector

event_loop.install()

# Outlast looks for bubblewrap on the PATH.
os.environ["PATH"] += f"{os.pathsep}{SERVERS / 'bin'}"

# No framework reports to anyone, or looks for a newer release.
os.environ |= {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch, tmp_path_factory):
    for name in list(os.environ):
        if name.startswith(("OUTLAST_", "AWS_", "PG")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(autouse=True)
def _declarations_end_with_their_test(monkeypatch):
    monkeypatch.setattr(declared, "_declared", dict(declared._declared))


@pytest.fixture(scope="session")
def postgres():
    """Shared by many tests. Those in tests/fleet crash it, and their `world` revives it."""
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgvector():
    with PostgresWithPgvector() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with PgBouncer(postgres) as server:
        yield server


@pytest.fixture(scope="session")
def _minio():
    with MinIO() as server:
        yield server


@pytest.fixture
def minio(_minio, monkeypatch):
    for name, value in _minio.environment.items():
        monkeypatch.setenv(name, value)
    yield _minio
    _minio.revive()


@pytest.fixture
def store_location(request, tmp_path):
    """What `--store` would be given: SQLite, or each kind in the test's `stores` mark."""
    kind = getattr(request, "param", "sqlite")
    if kind == "sqlite":
        return tmp_path / "store"
    request.getfixturevalue("pgvector" if kind == "pgvector" else "postgres").empty()
    return request.getfixturevalue(kind).url


def pytest_generate_tests(metafunc):
    mark = metafunc.definition.get_closest_marker("stores")
    if mark and "store_location" in metafunc.fixturenames:
        metafunc.parametrize("store_location", mark.args or ["sqlite", "postgres"], indirect=True)


LONG_FOLDERS = (
    "tests/chaos/",
    "tests/deploy/",
    "tests/examples/",
    "tests/fleet/",
    "tests/integrations/langgraph/agents/",
    "tests/integrations/openai_agents/",
)

# What these test does not depend on the store, so only `make soak` repeats it on PostgreSQL.
SAME_ON_EVERY_STORE = (
    "tests/crashes/test_boundaries.py",
    "tests/crashes/test_busy_workers.py",
    "tests/crashes/test_commands.py",
    "tests/crashes/test_crash_loops.py",
    "tests/crashes/test_effects.py",
    "tests/crashes/test_files.py",
    "tests/crashes/test_random_kills.py",
    "tests/crashes/test_retries.py",
    "tests/crashes/test_stopping.py",
    "tests/crashes/test_workers.py::test_a_parent_with_500_children",
    "tests/crashes/test_workspaces.py",
    "tests/runtime/client/test_pausing.py",
    "tests/server/test_files.py",
    "tests/server/test_timeline.py",
)

# These repeat other tests, or the simulation, at a greater size or in one more combination.
REPEATS = (
    "*test_runs_open_and_resume?postgres-*-frameworks?",
    "*test_runs_open_and_resume?postgres-*-upsets?",
    "*test_file_and_shell_tools_are_workspace_calls?deep_blocking?",
    "*test_runs_open_and_resume?export-*-frameworks?",
    "*test_runs_open_and_resume?export-*-statuses?",
    "*test_runs_open_and_resume?export-0.2.0-upsets?",
    "*test_runs_open_and_resume?export-0.2.0-timers?",
    "*test_runs_open_and_resume?postgres-0.2.0-timers?",
    "*test_runs_open_and_resume?postgres-0.2.0-statuses?",
    "*test_a_step_that_outlasts_the_takeover_changes_nothing?postgres?",
    "*test_an_effect_that_nothing_can_reconcile_parks_its_run?postgres?",
    "*test_a_call_cut_off_is_not_repeated_and_later_turns_work?memory-deep_awaiting?",
    "*test_a_call_cut_off_is_not_repeated_and_later_turns_work?-deep_awaiting?",
    "*test_a_persons_note_reaches_the_next_request_once_from_any_checkpoint?[124]?",
    "*test_a_kill_around_a_rewind_neither_loses_nor_doubles_it?[34]?",
    "*test_a_worker_holds_its_result_and_starts_no_effect_and_clients_stay?planned-pooled?",
    "*test_a_worker_holds_its_result_and_starts_no_effect_and_clients_stay?thinking-direct?",
    "*test_all_runs_finish_though_the_database_restarts_during_their_takeover?direct?",
    "*test_an_install_has_every_file_and_runs_a_task?git_url?",
    "*test_a_lease_holds_while_a_step_blocks_the_event_loop?postgres?",
    "tests/crashes/test_leases.py::*?postgres-def_errand-*",
    "*test_sigterm_ends_a_worker_during_an_outage?effect-*",
    "*test_sigterm_ends_a_worker_during_an_outage?step-crash?",
    "*test_sigterm_ends_a_worker_during_an_outage?idle-freeze?",
    "*test_a_killed_workers_run_goes_before_a_long_queue?postgres?",
    "*test_a_parent_cannot_starve_its_children_of_slots?postgres?",
    "*test_a_signal_that_races_a_suspension_or_a_kill_is_received_once?*-1?",
    "*test_random_kills_lose_nothing_and_repeat_nothing?*-1?",
    "*test_five_kills_lose_nothing_and_double_nothing_and_the_patch_applies",
    "*test_growth_is_linear_and_pruning_frees_space",
    "*test_a_long_run_is_stored_and_replayed_in_linear_size",
    "tests/integrations/langgraph/agents/test_faults.py::*deep_blocking?",
    "tests/integrations/openai_agents/test_runner.py::test_after_a_kill_no_reply_*?True-False?",
    "tests/integrations/openai_agents/test_runner.py::test_after_a_kill_no_reply_*?False-True?",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """In the quick suite, only the store's own tests run on PostgreSQL as well."""
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        kind = params.get("store_location") or params.get("api")
        is_repeat = kind not in (None, "sqlite") and not item.nodeid.startswith("tests/store/")
        if is_repeat or item.nodeid.startswith(LONG_FOLDERS):
            item.add_marker("long")
        if (is_repeat and item.nodeid.startswith(SAME_ON_EVERY_STORE)) or any(
            fnmatch(item.nodeid, pattern) for pattern in REPEATS
        ):
            item.add_marker("soak")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports every framework. The garbage collector need never go over those."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    # pytest reports an expected failure as skipped, though it ran.
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("FORBID_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skips are forbidden: {report.longrepr}"
    return report


def pytest_unconfigure(config):
    """Runs after pytest's own summary, so that this is the last line."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and (skipped := reporter.stats.get("skipped")):
        reporter.write_line(skips.summary([report.longrepr[2] for report in skipped]))
