-- What PostgreSQL does in its own way. Nothing here outlives its transaction, since behind a
-- pooler the next one gets another connection. Advisory locks begin with "outl", as a number.

-- name: enter
-- Starts every message that starts a transaction.
SELECT date_part('epoch', clock_timestamp()), current_setting('fsync'),
       set_config('search_path', 'outlast', true),
       set_config('extra_float_digits', '3', true),
       set_config('statement_timeout', '0', true),
       set_config('jit', 'off', true)

-- name: begin_synced
BEGIN ISOLATION LEVEL READ COMMITTED;
{@enter},
       CASE current_setting('synchronous_commit')
           WHEN 'off' THEN set_config('synchronous_commit', 'on', true)
       END

-- name: begin
-- A frozen worker must not keep its locks, and a worker that meets them has other things to do.
{@begin_synced},
       set_config('lock_timeout', '500ms', true),
       set_config('idle_in_transaction_session_timeout', '2s', true)

-- name: begin_slow
{@begin_synced},
       set_config('lock_timeout', '0', true),
       set_config('idle_in_transaction_session_timeout', '60s', true)

-- name: allow_uploads
-- The server counts the time that a message takes to arrive as idle.
SELECT set_config('idle_in_transaction_session_timeout', '60s', true)

-- name: add_upload
-- columns: number start data
INSERT INTO uploads (number, start, data) {rows}

-- name: drop_uploads
DELETE FROM uploads WHERE owner = pg_current_xact_id()

-- name: server
SELECT current_setting('fsync'), current_setting('server_encoding')

-- name: in_runs
= ANY(CAST({runs} AS BIGINT[]))

-- name: in_tasks
= ANY(CAST({tasks} AS TEXT[]))

-- name: in_labels
= ANY(CAST({labels} AS TEXT[]))

-- name: in_workers
= ANY(CAST({workers} AS TEXT[]))

-- name: not_in_tickets
<> ALL(CAST({tickets} AS TEXT[]))

-- name: known_tasks
(SELECT unnest(CAST({tasks} AS TEXT[])) COLLATE "C" AS task)

-- name: not_deferred
<> ALL(CAST({deferred} AS BIGINT[]))

-- name: watched_runs
SELECT key, seq, status, worker, announces FROM runs WHERE key {@in_runs}

-- name: announce_next_entries
-- A locked run is being committed to. Its watcher reads it again in any case.
UPDATE runs SET announces = true
WHERE key IN (SELECT key FROM runs WHERE key {@in_runs} FOR UPDATE SKIP LOCKED)

-- name: backend
SELECT pg_backend_pid()

-- name: has_schema
SELECT 1 FROM pg_namespace WHERE nspname = 'outlast'

-- name: has_tables
SELECT 1 FROM pg_tables WHERE schemaname = 'outlast' AND tablename = 'settings'

-- name: schema
-- The tables, indexes, functions and triggers. The index of a constraint is part of its table.
WITH ours AS (
    SELECT oid, relname, relkind FROM pg_class WHERE relnamespace = CAST('outlast' AS REGNAMESPACE)
)
SELECT 'table', relname FROM ours WHERE relkind IN ('r', 'p')
UNION SELECT 'index', relname FROM ours
WHERE relkind IN ('i', 'I')
  AND oid NOT IN (SELECT conindid FROM pg_constraint WHERE contype IN ('p', 'u'))
UNION SELECT 'function', proname FROM pg_proc WHERE pronamespace = CAST('outlast' AS REGNAMESPACE)
UNION SELECT 'trigger', tgname FROM pg_trigger
WHERE tgrelid IN (SELECT oid FROM ours) AND NOT tgisinternal

-- name: add_schema
CREATE SCHEMA outlast

-- name: set_format
INSERT INTO settings (name, value) VALUES ('format', {format})
ON CONFLICT (name) DO UPDATE SET value = {format}

-- name: lock_migrations
SELECT pg_advisory_xact_lock(1869968492, 1)

-- name: lock_upkeep
-- The keepalives free it soon after its holder's machine is lost.
SELECT CASE WHEN {alone} THEN pg_try_advisory_xact_lock(1869968492, 2)
            ELSE pg_try_advisory_xact_lock_shared(1869968492, 2) END,
       set_config('idle_in_transaction_session_timeout', '0', true),
       set_config('tcp_keepalives_idle', '20', true),
       set_config('tcp_keepalives_interval', '5', true)

-- name: share_blobs
SELECT pg_advisory_xact_lock_shared(1869968492, 3)

-- name: lock_blobs
SELECT pg_advisory_xact_lock(1869968492, 3)

-- name: lock_declarations
SELECT pg_advisory_xact_lock(1869968492, 7)

-- name: lock_places
SELECT pg_advisory_xact_lock(1869968492, 16)

-- name: lock_inbox
SELECT pg_advisory_xact_lock(1869968493, CAST(mod({run}, 2147483648) AS INTEGER))

-- name: lock_run
SELECT key FROM runs WHERE id = {id} FOR UPDATE SKIP LOCKED

-- name: lock_runs
SELECT 1 FROM runs WHERE key {@in_runs} ORDER BY key FOR UPDATE

-- name: append_entries
-- columns: token run seq time kind name call checkpoint snapshot signal_key checksum meta value
-- In a query with columns, the name of each stands for an array of its values.
SELECT append_entries(
    {refusal}, {token}, {run}, {seq}, {time}, {kind}, {name}, {call}, {checkpoint},
    {snapshot}, {signal_key}, {checksum}, {meta}, {value}
)

-- name: charge
-- columns: run unit amount
SELECT charge({run}, {unit}, {amount})

-- name: limits
SELECT * FROM limits({runs})

-- name: turning_point
SELECT seq, time, kind, name, call, checkpoint, checksum, meta, value FROM journal
WHERE run = {run} AND seq <= {until} AND kind IN ('continued', 'rewound')
ORDER BY seq DESC LIMIT 1

-- name: rewinds
SELECT seq, time, kind, name, call, checkpoint, checksum, meta, value FROM journal
WHERE run = {run} AND seq <= {until} AND kind IN ('continued', 'rewound') AND kind = 'rewound'
ORDER BY seq

-- name: known_blobs
SELECT digest FROM blobs WHERE digest = ANY(CAST({digests} AS BYTEA[]))

-- name: has_blobs
SELECT 1 WHERE {count} = (SELECT count(*) FROM blobs WHERE digest = ANY(CAST({digests} AS BYTEA[])))

-- name: find_blobs
SELECT digest, pack, start, length, frame FROM blobs
WHERE digest = ANY(CAST({digests} AS BYTEA[]))
ORDER BY pack, start

-- name: due
{@priorities}
SELECT due.* FROM levels, LATERAL (
    SELECT id, crashes, isolation, priority, wake_at FROM runs
    WHERE task = levels.task AND priority = levels.priority AND wake_at <= {now} AND worker IS NULL
      AND isolation <= {isolation}
    ORDER BY wake_at LIMIT {limit}
) AS due
ORDER BY due.priority DESC, wake_at LIMIT {limit}

-- name: next_due
SELECT min(at) FROM (
    SELECT min((
        SELECT min(wake_at) FROM runs WHERE task = known AND wake_at > {after} AND worker IS NULL
    )) AS at FROM unnest(CAST({tasks} AS TEXT[])) AS known
    UNION ALL {@next_called}
) AS times

-- name: forget_fact
DELETE FROM facts WHERE id = fact_id({namespace}, {key})

-- name: keep_fact
-- A tsvector holds at most 1 MB.
INSERT INTO facts (id, namespace, key, value, checksum, words)
VALUES (fact_id({namespace}, {key}), {namespace}, {key}, {value}, {checksum},
        to_tsvector('words', left({text}, 100000)))
ON CONFLICT (id) DO UPDATE
SET value = excluded.value, checksum = excluded.checksum, words = excluded.words;
-- Another transaction may have put the fact, with a vector, since `forget_fact`.
DELETE FROM fact_vectors WHERE fact = fact_id({namespace}, {key})

-- name: fact
SELECT value, checksum FROM facts WHERE id = fact_id({namespace}, {key})

-- name: page_of_facts
SELECT id, namespace, key, value, checksum FROM facts
WHERE id > coalesce({after}, CAST('' AS BYTEA)) ORDER BY id LIMIT 100

-- name: forget_namespace
DELETE FROM facts WHERE namespace = {namespace}

-- name: keep_vector
-- The lock keeps the fact as it is until the commit.
INSERT INTO fact_vectors (fact, space, checksum, vector)
SELECT id, {space}, {checksum}, CAST({numbers} AS REAL[]) FROM facts
WHERE id = fact_id({namespace}, {key}) AND value = {value} FOR SHARE
ON CONFLICT DO NOTHING

-- name: pgvector
SELECT installed_version IS NOT NULL, current_setting('is_superuser') = 'on'
FROM pg_available_extensions WHERE name = 'vector'

-- name: add_pgvector
-- It goes where the database's other users will look for it.
SET LOCAL search_path = public, outlast;
CREATE EXTENSION IF NOT EXISTS vector

-- name: nearest_facts
-- pgvector may be in any schema.
SELECT set_config('search_path', concat('outlast,', CAST(extnamespace AS REGNAMESPACE)), true)
FROM pg_extension WHERE extname = 'vector';
SELECT key, value, checksum, distance FROM (
    SELECT fact, CAST(vector AS vector) <=> CAST(CAST({numbers} AS REAL[]) AS vector) AS distance
    FROM fact_vectors WHERE space = {space} ORDER BY distance NULLS LAST LIMIT {limit}
) AS nearest JOIN facts ON facts.id = fact

-- name: search_facts
SELECT key, value, checksum FROM facts, websearch_to_tsquery('words', {query}) AS query
WHERE words @@ query AND namespace = {namespace}
ORDER BY ts_rank(words, query, 1) DESC, key LIMIT {limit}

-- name: put_pack
INSERT INTO packs (name, data) VALUES ({name}, {data})

-- name: get_pack
SELECT data FROM packs WHERE name = {name}

-- name: pack_sizes
SELECT name, octet_length(data) FROM packs

-- name: delete_pack
DELETE FROM packs WHERE name = {name}

-- name: lock_thread
SELECT key, epoch, head FROM threads WHERE key = {thread} FOR UPDATE

-- name: lock_thread_at
SELECT 1 FROM threads WHERE key = {thread} AND epoch = {epoch} FOR UPDATE

-- name: thread_pieces
WITH RECURSIVE wanted (digest) AS (
    SELECT unnest(CAST({digests} AS BYTEA[]))
    UNION SELECT (
        SELECT base FROM thread_pieces WHERE thread = {thread} AND digest = wanted.digest LIMIT 1
    ) FROM wanted WHERE digest IS NOT NULL
)
SELECT digest, (
    SELECT data FROM thread_pieces WHERE thread = {thread} AND digest = wanted.digest LIMIT 1
) FROM wanted WHERE digest IS NOT NULL

-- name: size
SELECT sum(pg_total_relation_size(oid)) FROM pg_class
WHERE relnamespace = CAST('outlast' AS REGNAMESPACE) AND relkind = 'r' AND relname <> 'packs'
