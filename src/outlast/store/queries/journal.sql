-- name: append
-- columns: run seq time kind name call checkpoint snapshot signal_key checksum meta value
INSERT INTO journal (
    run, seq, time, kind, name, call, checkpoint, snapshot, signal_key, checksum, meta, value
) {rows}

-- name: entries
SELECT seq, time, kind, name, call, checkpoint, checksum, meta, value FROM journal
WHERE run = {run} AND seq > {after}
ORDER BY seq LIMIT {limit}

-- name: history
-- Of the events, which may be one a token, a history needs only the latest of each name.
SELECT seq, time, kind, name, call, checkpoint, checksum, meta, value FROM journal
WHERE run = {run} AND seq BETWEEN {base} AND {until} AND (kind <> 'event' OR seq IN (
    SELECT max(seq) FROM journal
    WHERE run = {run} AND seq BETWEEN {base} AND {until} AND kind = 'event' GROUP BY name
))
ORDER BY seq

-- name: entries_before
SELECT seq, time, kind, name, call, checkpoint, checksum, meta, value FROM journal
WHERE run = {run} AND seq < {before} AND kind <> 'event'
ORDER BY seq DESC LIMIT {limit}

-- name: entries_after
SELECT seq, time, kind, name, call, checkpoint, checksum, meta, value FROM journal
WHERE run = {run} AND seq > {after} AND kind <> 'event'
ORDER BY seq LIMIT {limit}

-- name: entries_of_calls
-- A call's number is the `seq` of its first entry, and `journal_by_call` has the others.
WITH calls AS (
    SELECT DISTINCT call FROM journal
    WHERE run = {run} AND seq BETWEEN {first} AND {last} AND kind <> 'event'
)
SELECT seq, time, kind, name, call, checkpoint, checksum, meta, value FROM journal
WHERE run = {run} AND seq IN (SELECT call FROM calls)
UNION ALL
SELECT seq, time, kind, name, call, checkpoint, checksum, meta, value FROM journal
WHERE run = {run} AND call IN (SELECT call FROM calls) AND call <> seq AND kind <> 'event'

-- name: stops_between
SELECT seq, time, kind, name, call, checkpoint, checksum, meta, value FROM journal
WHERE run = {run} AND seq BETWEEN {first} AND {last}
  AND kind IN ('queued', 'paused', 'parked', 'failed')

-- name: last_events
SELECT seq, time, kind, name, call, checkpoint, checksum, meta, value FROM journal
WHERE run = {run} AND seq > {after} AND kind = 'event' AND name = {name} AND call = {call}
ORDER BY seq DESC LIMIT {limit}

-- name: signals_between
SELECT seq, time, kind, name, call, checkpoint, checksum, meta, value FROM journal
WHERE run = {run} AND kind = 'signal' AND name = {name} AND seq BETWEEN {first} AND {last}
ORDER BY seq

-- name: inherited
SELECT seq, time, kind, name, call, checkpoint, checksum, meta, value FROM journal
WHERE run = {run} AND kind = 'inherited' AND name = {name} AND seq <= {until}
ORDER BY seq

-- name: count_entries
SELECT count(*) FROM journal WHERE run = {run} AND seq BETWEEN {base} AND {until}

-- name: checkpoint_seq
SELECT seq FROM journal WHERE run = {run} AND checkpoint = {checkpoint}

-- name: copy_journal
INSERT INTO journal (
    run, seq, time, kind, name, call, checkpoint, snapshot, signal_key, checksum, meta, value
)
SELECT {copy}, seq, time, kind, name, call, checkpoint, snapshot, signal_key, checksum, meta, value
FROM journal WHERE run = {run} AND seq <= {until}
ORDER BY seq
