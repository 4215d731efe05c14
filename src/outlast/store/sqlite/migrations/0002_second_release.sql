-- All that release 0.2.0 adds to format 1. PostgreSQL's script has the same sections.


-- 1. Heartbeats, and processes of 0.1.0 that are still running

-- A random number that every heartbeat replaces. Other workers time how long it stays the same.
ALTER TABLE workers ADD COLUMN beat INTEGER;
UPDATE workers SET beat = 0;

-- A worker of 0.1.0 writes no beat, so this trigger refuses its heartbeats and its claims.
CREATE TRIGGER refuse_old_workers BEFORE INSERT ON workers WHEN new.beat IS NULL BEGIN
    SELECT RAISE(ABORT, 'a newer release of outlast has upgraded it, so upgrade this worker');
END;

-- Every commit must show the token of its lease, so this refuses such a worker's commits.
UPDATE runs SET token = NULL WHERE token IS NOT NULL;


-- 2. Finding and listing runs

-- The names of the signals that would change the run's row, one a line. NULL if they are not known.
ALTER TABLE runs ADD COLUMN awaited_signals TEXT;
UPDATE runs SET awaited_signals = ''
WHERE status IN ('queued', 'paused', 'parked', 'failed') AND NOT needs_person;

-- The lasting error that stopped a run, when the store would not take the entry that parks it.
ALTER TABLE runs ADD COLUMN refusal TEXT;

ALTER TABLE runs ADD COLUMN priority INTEGER NOT NULL DEFAULT 0;
CREATE INDEX runs_by_priority ON runs (task, priority, wake_at)
WHERE wake_at IS NOT NULL AND worker IS NULL;

-- A run's labels: as JSON to show them, and each as NAME=VALUE to find its runs.
ALTER TABLE runs ADD COLUMN labels TEXT;

CREATE TABLE labels (
    label TEXT NOT NULL,
    run INTEGER NOT NULL,
    PRIMARY KEY (label, run)
) STRICT, WITHOUT ROWID;

CREATE INDEX labels_by_run ON labels (run);

-- Every run meets the condition. It keeps the queue's queries, which do not state it, from choosing
-- this index and walking all of a task's finished runs.
CREATE INDEX runs_by_task ON runs (task, key) WHERE created_at >= 0;

-- The run has failed, and `result()` has raised that in its parent.
ALTER TABLE runs ADD COLUMN parent_knows INTEGER NOT NULL DEFAULT 0;

CREATE INDEX runs_failed ON runs (key) WHERE status = 'failed';
CREATE INDEX runs_by_attention ON runs (key)
WHERE (needs_person OR (status = 'failed' AND NOT parent_knows));


-- 3. Reading part of a journal

-- Finds the unread signals that a `continued` entry refers to.
CREATE INDEX journal_by_signal_name ON journal (run, name, seq) WHERE kind = 'signal';

-- Finds the effects that a generation or a child inherits.
CREATE INDEX journal_by_heir ON journal (run, name, seq) WHERE kind = 'inherited';

-- For reading a page of the timeline. A quick step has one entry, and is in neither index.
CREATE INDEX journal_by_call ON journal (run, call) WHERE call <> seq AND kind <> 'event';
CREATE INDEX journal_by_stop ON journal (run, seq)
WHERE kind IN ('queued', 'paused', 'parked', 'failed');


-- 4. Facts and threads

-- A CRC-32 of the row's content. NULL in the rows that format 1 wrote.
ALTER TABLE facts ADD COLUMN checksum INTEGER;
ALTER TABLE thread_notes ADD COLUMN checksum INTEGER;

-- See `store/vectors.py`.
CREATE TABLE vector_spaces (
    id INTEGER PRIMARY KEY,
    namespace TEXT NOT NULL,
    model TEXT NOT NULL,
    sample BLOB NOT NULL
) STRICT;

CREATE INDEX vector_spaces_by_namespace ON vector_spaces (namespace);

CREATE TABLE fact_vectors (
    id INTEGER PRIMARY KEY,
    fact INTEGER NOT NULL,
    space INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    vector BLOB NOT NULL,
    UNIQUE (fact, space)
) STRICT;

CREATE INDEX fact_vectors_by_space ON fact_vectors (space);

CREATE TRIGGER forget_vectors AFTER DELETE ON facts BEGIN
    DELETE FROM fact_vectors WHERE fact = old.id;
END;

-- Finds the thread of a pin that a journal names.
CREATE INDEX thread_layers_by_id ON thread_layers (id);


-- 5. Sandboxes

-- How much isolation a run's commands need, and a worker can give. See `state/sandbox.py`.
ALTER TABLE runs ADD COLUMN isolation INTEGER NOT NULL DEFAULT 0;
ALTER TABLE offers ADD COLUMN isolation INTEGER NOT NULL DEFAULT 0;

-- A snapshot that has each image that was unpacked. The row keeps nothing from `gc`.
CREATE TABLE images (
    key BLOB PRIMARY KEY,
    snapshot BLOB NOT NULL,
    env BLOB NOT NULL
) STRICT;

-- Where a server takes the requests for the sandboxes that it holds, as HOST:PORT.
ALTER TABLE offers ADD COLUMN address TEXT;


-- 6. Declarations, schedules and events

-- Each set of declarations that a worker has ever registered, in the order first seen.
-- See `store/declarations.py`.
CREATE TABLE declared_sets (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    digest TEXT NOT NULL UNIQUE,
    content TEXT NOT NULL,
    governs INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE declarers (
    worker TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (worker, digest)
) STRICT;

-- The limits, schedules and handlers that are in force, and `since` when. `data` is JSON.
CREATE TABLE declarations (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    data TEXT NOT NULL,
    since REAL NOT NULL,
    changed_at REAL NOT NULL,
    PRIMARY KEY (kind, name)
) STRICT;

-- How far each schedule has got, as JSON. See `store/schedules.py`.
CREATE TABLE schedules (
    id TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    progress TEXT NOT NULL
) STRICT;

-- Events that have no run of their handler yet, as JSON. See `store/events.py`.
CREATE TABLE events (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    handler TEXT NOT NULL,
    data TEXT NOT NULL
) STRICT;


-- 7. Limits

-- Who holds a place under a limit, and who waits for one. See `store/places.py`.
CREATE TABLE places (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL,
    call TEXT NOT NULL,  -- the call's address, or '' for the run itself
    name TEXT NOT NULL,
    key TEXT NOT NULL,
    state TEXT NOT NULL,
    ticket TEXT NOT NULL,
    priority INTEGER NOT NULL,
    since REAL NOT NULL,
    due_at REAL,  -- when it is to ask again: 0 for at once, and NULL until it is called
    is_child INTEGER NOT NULL,
    concurrency INTEGER,  -- the limit's numbers, when it last asked
    rate INTEGER,
    per REAL NOT NULL
) STRICT;

CREATE INDEX places_by_run ON places (run, call);
CREATE INDEX places_held ON places (name, key) WHERE state = 'holds';
CREATE INDEX places_held_by_calls ON places (run) WHERE state = 'holds' AND call <> '';
CREATE INDEX places_in_line ON places (name, key, priority DESC, since, run) WHERE state <> 'holds';
CREATE INDEX places_called ON places (priority DESC, since, run) WHERE due_at IS NOT NULL;
CREATE INDEX places_by_due_at ON places (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX places_of_children ON places (name, key) WHERE state = 'waits' AND is_child;

-- Whatever removes a holder, or a waiter whose turn it was, calls the next in line.
CREATE TRIGGER place_left AFTER DELETE ON places
WHEN old.state <> 'waits' OR old.due_at IS NOT NULL BEGIN
    UPDATE places SET due_at = 0 WHERE id = (
        SELECT id FROM places INDEXED BY places_in_line
        WHERE name = old.name AND key = old.key AND state <> 'holds'
          AND state || '' = 'waits' AND due_at IS NULL
        ORDER BY priority DESC, since, run LIMIT 1
    );
END;

-- This is a trigger so that it also works when a client of 0.1.0 removes the run.
CREATE TRIGGER free_places AFTER DELETE ON runs BEGIN
    DELETE FROM places WHERE run = old.key;
END;

-- The starts that a rate counts, each `until` it leaves the window.
CREATE TABLE starts (
    ticket TEXT NOT NULL,
    name TEXT NOT NULL,
    key TEXT NOT NULL,
    per REAL NOT NULL,
    until REAL NOT NULL,
    PRIMARY KEY (ticket, name)
) STRICT, WITHOUT ROWID;

CREATE INDEX starts_by_allowance ON starts (name, key, until);
CREATE INDEX starts_by_expiry ON starts (until);
