-- All that release 0.2.0 adds to format 1. SQLite's script explains what the two scripts share.

-- Processes of 0.1.0 may be using these tables. A deadlock with one of those undoes the migration,
-- so every lock is taken before any work is done.
LOCK TABLE runs, workers, offers, journal, facts, thread_layers, thread_notes;


-- 1. Heartbeats, and processes of 0.1.0 that are still running

ALTER TABLE workers ADD COLUMN beat BIGINT;
UPDATE workers SET beat = 0;

CREATE FUNCTION refuse_old_worker() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'a newer release of outlast has upgraded it, so upgrade this worker';
END
$$;

CREATE TRIGGER refuse_old_workers BEFORE INSERT ON workers FOR EACH ROW
WHEN (NEW.beat IS NULL) EXECUTE FUNCTION refuse_old_worker();

UPDATE runs SET token = NULL WHERE token IS NOT NULL;


-- 2. Finding and listing runs

ALTER TABLE runs ADD COLUMN awaited_signals TEXT;
UPDATE runs SET awaited_signals = ''
WHERE status IN ('queued', 'paused', 'parked', 'failed') AND NOT needs_person;

ALTER TABLE runs ADD COLUMN refusal TEXT;

ALTER TABLE runs ADD COLUMN priority INTEGER NOT NULL DEFAULT 0;
CREATE INDEX runs_by_priority ON runs (task, priority, wake_at)
WHERE wake_at IS NOT NULL AND worker IS NULL;

ALTER TABLE runs ADD COLUMN labels TEXT;

CREATE TABLE labels (
    label TEXT NOT NULL,
    run BIGINT NOT NULL,
    PRIMARY KEY (label, run)
);

CREATE INDEX labels_by_run ON labels (run);
CREATE INDEX runs_by_task ON runs (task, key) WHERE created_at >= 0;

ALTER TABLE runs ADD COLUMN parent_knows BOOLEAN NOT NULL DEFAULT false;

CREATE INDEX runs_failed ON runs (key) WHERE status = 'failed';
CREATE INDEX runs_by_attention ON runs (key)
WHERE (needs_person OR (status = 'failed' AND NOT parent_knows));


-- 3. Reading part of a journal

CREATE INDEX journal_by_signal_name ON journal (run, name, seq) WHERE kind = 'signal';
CREATE INDEX journal_by_heir ON journal (run, name, seq) WHERE kind = 'inherited';
CREATE INDEX journal_by_call ON journal (run, call) WHERE call <> seq AND kind <> 'event';
CREATE INDEX journal_by_stop ON journal (run, seq)
WHERE kind IN ('queued', 'paused', 'parked', 'failed');


-- 4. Facts and threads

ALTER TABLE facts ADD COLUMN checksum BIGINT;
ALTER TABLE thread_notes ADD COLUMN checksum BIGINT;

CREATE TABLE vector_spaces (
    id BIGINT PRIMARY KEY,
    namespace TEXT COLLATE "C" NOT NULL,
    model TEXT NOT NULL,
    sample BYTEA NOT NULL
);

CREATE INDEX vector_spaces_by_namespace ON vector_spaces (namespace);

CREATE TABLE fact_vectors (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    fact BYTEA NOT NULL REFERENCES facts ON DELETE CASCADE,
    space BIGINT NOT NULL,
    checksum BIGINT NOT NULL,
    vector REAL[] NOT NULL,
    UNIQUE (fact, space)
);

CREATE INDEX fact_vectors_by_space ON fact_vectors (space);
CREATE INDEX facts_by_namespace ON facts (namespace);

CREATE INDEX thread_layers_by_id ON thread_layers (id);


-- 5. Sandboxes

ALTER TABLE runs ADD COLUMN isolation INTEGER NOT NULL DEFAULT 0;
ALTER TABLE offers ADD COLUMN isolation INTEGER NOT NULL DEFAULT 0;

CREATE TABLE images (
    key BYTEA PRIMARY KEY,
    snapshot BYTEA NOT NULL,
    env BYTEA NOT NULL
);

ALTER TABLE offers ADD COLUMN address TEXT;


-- 6. Declarations, schedules and events

CREATE TABLE declared_sets (
    key BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    content TEXT NOT NULL,
    governs BOOLEAN NOT NULL DEFAULT false
);

CREATE TABLE declarers (
    worker TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (worker, digest)
);

CREATE TABLE declarations (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    data TEXT NOT NULL,
    since FLOAT8 NOT NULL,
    changed_at FLOAT8 NOT NULL,
    PRIMARY KEY (kind, name)
);

CREATE TRIGGER sets_changed AFTER UPDATE ON declared_sets EXECUTE FUNCTION wake_workers();

CREATE TABLE schedules (
    id TEXT PRIMARY KEY,
    version BIGINT NOT NULL,
    progress TEXT NOT NULL
);

CREATE TRIGGER schedule_moved AFTER INSERT OR UPDATE ON schedules FOR EACH ROW
EXECUTE FUNCTION wake_workers();

CREATE TABLE events (
    key BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    handler TEXT NOT NULL,
    data TEXT NOT NULL
);

CREATE TRIGGER event_raised AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION wake_workers();


-- 7. Limits

CREATE TABLE places (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run BIGINT NOT NULL,
    call TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    key TEXT COLLATE "C" NOT NULL,
    state TEXT NOT NULL,
    ticket TEXT COLLATE "C" NOT NULL,
    priority BIGINT NOT NULL,
    since DOUBLE PRECISION NOT NULL,
    due_at DOUBLE PRECISION,
    is_child BOOLEAN NOT NULL,
    concurrency INTEGER,
    rate INTEGER,
    per DOUBLE PRECISION NOT NULL
);

CREATE INDEX places_by_run ON places (run, call);
CREATE INDEX places_held ON places (name, key) WHERE state = 'holds';
CREATE INDEX places_held_by_calls ON places (run) WHERE state = 'holds' AND call <> '';
CREATE INDEX places_in_line ON places (name, key, priority DESC, since, run) WHERE state <> 'holds';
CREATE INDEX places_called ON places (priority DESC, since, run) WHERE due_at IS NOT NULL;
CREATE INDEX places_by_due_at ON places (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX places_of_children ON places (name, key) WHERE state = 'waits' AND is_child;

CREATE FUNCTION call_next_in_line() RETURNS TRIGGER LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_sort = off AS $$
BEGIN
    UPDATE places SET due_at = 0 WHERE id = (
        SELECT id FROM places
        WHERE name = OLD.name AND key = OLD.key AND state <> 'holds'
          AND state = 'waits' AND due_at IS NULL
        ORDER BY priority DESC, since, run LIMIT 1
    );
    RETURN NULL;
END
$$;

CREATE TRIGGER place_left AFTER DELETE ON places FOR EACH ROW
WHEN (OLD.state <> 'waits' OR OLD.due_at IS NOT NULL) EXECUTE FUNCTION call_next_in_line();

CREATE TRIGGER waiter_called AFTER UPDATE OF due_at ON places FOR EACH ROW
WHEN (NEW.due_at IS NOT NULL) EXECUTE FUNCTION wake_workers();

CREATE FUNCTION free_places() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM places WHERE run = OLD.key;
    RETURN NULL;
END
$$;

CREATE TRIGGER free_places AFTER DELETE ON runs FOR EACH ROW EXECUTE FUNCTION free_places();

CREATE TABLE starts (
    ticket TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    key TEXT COLLATE "C" NOT NULL,
    per DOUBLE PRECISION NOT NULL,
    until DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (ticket, name)
);

CREATE INDEX starts_by_allowance ON starts (name, key, until);
CREATE INDEX starts_by_expiry ON starts (until);


-- 8. PostgreSQL only: notifications and replication

-- Nobody polls while LISTEN works, so a new worker and a removed run are announced too.
CREATE TRIGGER worker_added AFTER INSERT ON workers FOR EACH ROW EXECUTE FUNCTION wake_workers();
CREATE TRIGGER run_removed AFTER DELETE ON runs EXECUTE FUNCTION wake_workers();

ALTER TABLE runs ADD COLUMN announces BOOLEAN NOT NULL DEFAULT false;

-- Whoever follows a run's log sets `announces`. The next commit notifies, and clears it, so a
-- commit that nobody waits for takes no notification's lock, even after a follower has died.
CREATE FUNCTION announce_entries() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    NOTIFY outlast_entries;
    UPDATE runs SET announces = false WHERE key = NEW.key;
    RETURN NULL;
END
$$;

CREATE TRIGGER entries_added AFTER UPDATE OF seq ON runs FOR EACH ROW
WHEN (OLD.announces) EXECUTE FUNCTION announce_entries();

-- A published table that has no primary key refuses every delete and update.
ALTER TABLE offers REPLICA IDENTITY FULL;


-- 9. PostgreSQL only: commits

-- The statements of a step's commit. In a function each is planned once for each connection, which
-- works behind a pooler as a prepared statement does not. A plan that was made while the tables
-- were nearly empty must go on using their indexes, hence the settings.

CREATE FUNCTION append_entries(
    refusal INTEGER, tokens TEXT[], run_keys BIGINT[], seqs BIGINT[], times FLOAT8[], kinds TEXT[],
    names TEXT[], calls BIGINT[], checkpoints BIGINT[], snapshots BYTEA[], signal_keys TEXT[],
    checksums BIGINT[], metas BYTEA[], frozen_values BYTEA[]
) RETURNS VOID LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    move RECORD;
BEGIN
    FOR move IN
        SELECT run, token, min(seq) - 1 AS previous, max(seq) AS seq,
               max(checkpoint) AS checkpoint, max(time) AS time
        FROM unnest(run_keys, tokens, seqs, checkpoints, times)
            AS given (run, token, seq, checkpoint, time)
        GROUP BY run, token
    LOOP
        -- IS TRUE keeps the planner from choosing the index of workers.
        UPDATE runs SET seq = move.seq, checkpoint = greatest(checkpoint, move.checkpoint),
                        updated_at = move.time
        WHERE key = move.run AND token = move.token AND seq = move.previous
          AND (worker IS NOT NULL) IS TRUE;
        IF NOT FOUND THEN
            PERFORM refuse(refusal);
        END IF;
    END LOOP;
    INSERT INTO journal (
        run, seq, time, kind, name, call, checkpoint, snapshot, signal_key, checksum, meta, value
    )
    SELECT * FROM unnest(
        run_keys, seqs, times, kinds, names, calls, checkpoints, snapshots, signal_keys, checksums,
        metas, frozen_values
    );
END
$$;

-- Rows are charged in order, so that two workers whose runs share ancestors do not deadlock.
CREATE FUNCTION charge(run_keys BIGINT[], units TEXT[], amounts FLOAT8[])
RETURNS VOID LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off
SET enable_hashjoin = off SET enable_mergejoin = off AS $$
BEGIN
    WITH RECURSIVE line (key, parent, unit, amount) AS (
        SELECT key, parent, unit, amount
        FROM unnest(run_keys, units, amounts) AS given (run, unit, amount) JOIN runs ON key = run
        UNION ALL SELECT runs.key, runs.parent, unit, amount
        FROM line JOIN runs ON runs.id = line.parent
    )
    INSERT INTO spending (run, unit, spent)
    SELECT key, unit, sum(amount) FROM line GROUP BY key, unit ORDER BY key, unit
    ON CONFLICT (run, unit)
    DO UPDATE SET spent = round(CAST(spending.spent + excluded.spent AS NUMERIC), 9);
END
$$;

CREATE FUNCTION limits(run_keys BIGINT[])
RETURNS TABLE (asker BIGINT, owner TEXT, due FLOAT8, used_up TEXT, total FLOAT8) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off
SET enable_hashjoin = off SET enable_mergejoin = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE line (origin, depth, key, id, parent, deadline) AS (
        SELECT key, 0, key, id, parent, deadline FROM runs WHERE key = ANY(run_keys)
        UNION ALL SELECT origin, depth + 1, runs.key, runs.id, runs.parent, runs.deadline
        FROM line JOIN runs ON runs.id = line.parent
    )
    SELECT origin, id, deadline, unit, spent FROM line
    LEFT JOIN spending ON spending.run = line.key AND spent >= budget
    WHERE deadline IS NOT NULL OR unit IS NOT NULL
    ORDER BY depth, unit;
END
$$;

-- Values that are too large for a message go here first, in parts. The transaction that adds a row
-- deletes it too, so no other ever sees one.
CREATE UNLOGGED TABLE uploads (
    owner XID8 NOT NULL DEFAULT pg_current_xact_id(),
    number INTEGER NOT NULL,
    start INTEGER NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (owner, number, start)
);

ALTER TABLE uploads ALTER data SET STORAGE EXTERNAL;

CREATE FUNCTION uploaded(wanted INTEGER) RETURNS BYTEA LANGUAGE sql STABLE AS $$
    SELECT string_agg(data, '' ORDER BY start) FROM uploads
    WHERE owner = pg_current_xact_id() AND number = wanted
$$;
