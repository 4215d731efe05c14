-- What SQLite does in its own way. It has one writer at a time, so it needs no locks.

-- name: share_blobs

-- name: lock_blobs

-- name: lock_declarations

-- name: lock_places

-- name: lock_inbox

-- name: lock_run
SELECT key FROM runs WHERE id = {id}

-- name: lock_runs

-- name: in_runs
IN (SELECT value FROM json_each({runs}))

-- name: in_tasks
IN (SELECT value FROM json_each({tasks}))

-- name: in_labels
IN (SELECT value FROM json_each({labels}))

-- name: in_workers
IN (SELECT value FROM json_each({workers}))

-- name: not_in_tickets
NOT IN (SELECT value FROM json_each({tickets}))

-- name: known_tasks
(SELECT value AS task FROM json_each({tasks}))

-- name: not_deferred
NOT IN (SELECT value FROM json_each({deferred}))

-- name: watched_runs
SELECT key, seq, status, worker, true FROM runs WHERE key {@in_runs}

-- name: append_entries
-- columns: token run seq time kind name call checkpoint snapshot signal_key checksum meta value
INSERT OR ROLLBACK INTO leased_journal {rows}

-- name: charge
-- columns: run unit amount
-- Adds each amount to its run and to that run's ancestors.
WITH RECURSIVE charges (run, unit, amount) AS ({rows}),
line (key, parent, unit, amount) AS (
    SELECT key, parent, unit, amount FROM charges CROSS JOIN runs ON key = run
    UNION ALL SELECT runs.key, runs.parent, unit, amount
    FROM line CROSS JOIN runs ON runs.id = line.parent
)
INSERT OR ROLLBACK INTO spending (run, unit, spent) SELECT key, unit, amount FROM line WHERE true
ON CONFLICT (run, unit) DO UPDATE SET spent = round(spent + excluded.spent, 9)

-- name: limits
-- For each of the runs, the deadlines and the exhausted budgets among it and its ancestors.
WITH RECURSIVE line (asker, key, id, parent, deadline) AS (
    SELECT key, key, id, parent, deadline FROM runs WHERE key {@in_runs}
    UNION ALL SELECT asker, runs.key, runs.id, runs.parent, runs.deadline
    FROM line CROSS JOIN runs ON runs.id = line.parent
)
SELECT asker, id, deadline, unit, spent FROM line
LEFT JOIN spending ON spending.run = line.key AND spent >= budget
WHERE deadline IS NOT NULL OR unit IS NOT NULL

-- name: turning_point
SELECT seq, time, kind, name, call, checkpoint, checksum, meta, value
FROM journal INDEXED BY journal_by_turning_point
WHERE run = {run} AND seq <= {until} AND kind IN ('continued', 'rewound')
ORDER BY seq DESC LIMIT 1

-- name: rewinds
SELECT seq, time, kind, name, call, checkpoint, checksum, meta, value
FROM journal INDEXED BY journal_by_turning_point
WHERE run = {run} AND seq <= {until} AND kind IN ('continued', 'rewound') AND kind = 'rewound'
ORDER BY seq

-- name: known_blobs
SELECT digest FROM blobs WHERE digest IN (SELECT unhex(value) FROM json_each({digests}))

-- name: has_blobs
SELECT 1 WHERE {count} = (
    SELECT count(*) FROM blobs WHERE digest IN (SELECT unhex(value) FROM json_each({digests}))
)

-- name: find_blobs
SELECT digest, pack, start, length, frame FROM blobs
WHERE digest IN (SELECT unhex(value) FROM json_each({digests}))
ORDER BY pack, start

-- name: due
-- One short walk of the index for each task and priority, so runs that wait or that nobody knows
-- cost nothing.
{@priorities}
SELECT runs.id, crashes, isolation, runs.priority, wake_at FROM levels JOIN runs ON runs.key IN (
    SELECT key FROM runs INDEXED BY runs_by_priority
    WHERE task = levels.task AND priority = levels.priority AND wake_at <= {now} AND worker IS NULL
      AND isolation <= {isolation}
    ORDER BY wake_at LIMIT {limit}
)
ORDER BY runs.priority DESC, wake_at LIMIT {limit}

-- name: next_due
SELECT min(at) FROM (
    SELECT min((
        SELECT min(wake_at) FROM runs
        WHERE task = known.value AND wake_at > {after} AND worker IS NULL
    )) AS at FROM json_each({tasks}) AS known
    UNION ALL {@next_called}
) AS times

-- name: forget_fact
DELETE FROM facts_text
WHERE rowid IN (SELECT id FROM facts WHERE namespace = {namespace} AND key = {key});
DELETE FROM facts WHERE namespace = {namespace} AND key = {key}

-- name: keep_fact
INSERT INTO facts (namespace, key, value, checksum)
VALUES ({namespace}, {key}, {value}, {checksum});
INSERT INTO facts_text (rowid, text) VALUES (last_insert_rowid(), {text})

-- name: fact
SELECT value, checksum FROM facts WHERE namespace = {namespace} AND key = {key}

-- name: page_of_facts
SELECT id, namespace, key, value, checksum FROM facts WHERE id > coalesce({after}, 0)
ORDER BY id LIMIT 100

-- name: forget_namespace
DELETE FROM facts_text WHERE rowid IN (SELECT id FROM facts WHERE namespace = {namespace});
DELETE FROM facts WHERE namespace = {namespace}

-- name: keep_vector
INSERT INTO fact_vectors (fact, space, checksum, vector)
SELECT id, {space}, {checksum}, {vector} FROM facts
WHERE namespace = {namespace} AND key = {key} AND value = {value}
ON CONFLICT DO NOTHING

-- name: nearest_facts
SELECT key, value, checksum, distance FROM (
    SELECT fact, vec_distance_cosine(vector, {vector}) AS distance FROM fact_vectors
    WHERE space = {space} ORDER BY distance NULLS LAST LIMIT {limit}
) AS nearest JOIN facts ON facts.id = fact

-- name: search_facts
SELECT key, value, checksum FROM facts_text JOIN facts ON facts.id = facts_text.rowid
WHERE facts_text MATCH {query} AND namespace = {namespace}
ORDER BY rank, key LIMIT {limit}

-- name: lock_thread
SELECT key, epoch, head FROM threads WHERE key = {thread}

-- name: lock_thread_at
SELECT 1 FROM threads WHERE key = {thread} AND epoch = {epoch}

-- name: thread_pieces
WITH RECURSIVE wanted (digest) AS (
    SELECT unhex(value) FROM json_each({digests})
    UNION SELECT (
        SELECT base FROM thread_pieces WHERE thread = {thread} AND digest = wanted.digest LIMIT 1
    ) FROM wanted WHERE digest IS NOT NULL
)
SELECT digest, (
    SELECT data FROM thread_pieces WHERE thread = {thread} AND digest = wanted.digest LIMIT 1
) FROM wanted WHERE digest IS NOT NULL

-- name: schema
SELECT type, name, sql FROM sqlite_schema WHERE sql IS NOT NULL

-- name: integrity
PRAGMA integrity_check

-- name: free_pages
PRAGMA freelist_count

-- name: return_pages
PRAGMA incremental_vacuum(2000)

-- name: empty_log
-- Writers wait while this waits for readers, so it gives up soon.
PRAGMA busy_timeout = 200; PRAGMA wal_checkpoint(TRUNCATE)
