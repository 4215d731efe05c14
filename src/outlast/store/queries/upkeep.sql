-- name: run_has_snapshot
SELECT 1 FROM journal WHERE snapshot = {digest} AND run = {run} LIMIT 1

-- name: store_has_snapshot
SELECT 1 FROM journal WHERE snapshot = {digest} LIMIT 1

-- name: roots
SELECT DISTINCT snapshot FROM journal WHERE run = {run} AND seq > {after} AND snapshot IS NOT NULL

-- name: journal_ends
SELECT key, seq FROM runs

-- name: prune
-- `oldest` is the first checkpoint to keep. An earlier entry may name the snapshot in force there.
WITH oldest AS (
    SELECT max(seq) AS seq FROM journal
    WHERE run = {run} AND checkpoint <= (SELECT checkpoint FROM runs WHERE key = {run}) - {keep} + 1
), in_force AS (
    SELECT max(seq) AS seq FROM journal
    WHERE run = {run} AND seq <= (SELECT seq FROM oldest)
      AND checkpoint IS NOT NULL AND (snapshot IS NOT NULL OR kind = 'rewound')
)
UPDATE journal SET snapshot = NULL
WHERE run = {run} AND snapshot IS NOT NULL AND kind <> 'memory'
  AND seq < (SELECT seq FROM oldest) AND seq IS DISTINCT FROM (SELECT seq FROM in_force)
RETURNING seq

-- name: prune_memory
-- An image is of use only while no later snapshot of files, or other image, has come.
UPDATE journal SET snapshot = NULL
WHERE run = {run} AND kind = 'memory' AND snapshot IS NOT NULL AND (
    seq < (
        SELECT max(seq) FROM journal
        WHERE run = {run} AND snapshot IS NOT NULL AND kind <> 'half_done'
    )
    OR EXISTS (SELECT 1 FROM runs WHERE key = {run} AND status IN ('done', 'cancelled'))
)

-- name: runs_with_memory
SELECT DISTINCT run FROM journal WHERE kind = 'memory' AND snapshot IS NOT NULL

-- name: forget_images
DELETE FROM images WHERE NOT EXISTS (SELECT 1 FROM journal WHERE snapshot = images.snapshot)

-- name: count_blobs
SELECT count(*), coalesce(max(key), 0) FROM blobs

-- name: page_of_blobs
SELECT key, digest FROM blobs WHERE key > {after} AND key <= {last} ORDER BY key LIMIT 1000

-- name: drop_blob
DELETE FROM blobs WHERE digest = {digest}

-- name: blobs_in_pack
SELECT digest, start, length FROM blobs WHERE pack = {pack} ORDER BY start

-- name: pack_is_named
SELECT 1 FROM blobs WHERE pack = {pack} LIMIT 1

-- name: drop_pack
INSERT INTO dropped_packs (name) VALUES ({pack}) ON CONFLICT (name) DO NOTHING

-- name: move_blob
UPDATE blobs SET pack = {pack}, start = {start} WHERE digest = {digest}

-- name: known_workers
SELECT id, EXISTS (SELECT 1 FROM runs WHERE worker = workers.id) FROM workers

-- name: family
-- A run and its descendants, parents first.
WITH RECURSIVE family (id) AS (
    SELECT id FROM runs WHERE id = {id}
    UNION SELECT runs.id FROM runs JOIN family ON runs.parent = family.id
)
{@run_rows}
WHERE runs.id IN (SELECT id FROM family)
ORDER BY key

-- name: last_run_key
SELECT coalesce(max(key), 0) FROM runs

-- name: roots_unchanged_since
SELECT key, id FROM runs WHERE key <= {last} AND parent IS NULL AND updated_at < {before}
ORDER BY key DESC LIMIT {limit}

-- name: rewinds_of_runs
SELECT run, runs.id, journal.seq, time, kind, name, call, journal.checkpoint, checksum, meta, value
FROM journal JOIN runs ON runs.key = journal.run
WHERE run > {after} AND run <= {last} AND kind IN ('continued', 'rewound') AND kind = 'rewound'

-- name: drop_run
-- The trigger `free_places` deletes its rows in `places`.
DELETE FROM journal WHERE run = {run};
DELETE FROM inbox WHERE run = {run};
DELETE FROM labels WHERE run = {run};
DELETE FROM spending WHERE run = {run};
DELETE FROM runs WHERE key = {run}

-- name: forget_rows_of_no_run
DELETE FROM labels WHERE NOT EXISTS (SELECT 1 FROM runs WHERE runs.key = labels.run);
DELETE FROM places WHERE NOT EXISTS (SELECT 1 FROM runs WHERE runs.key = places.run)

-- name: results_of_call
SELECT value FROM journal WHERE run = {run} AND name = {name} AND kind = 'result'

-- name: namespaces
SELECT DISTINCT namespace FROM facts ORDER BY namespace
