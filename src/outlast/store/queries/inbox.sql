-- name: post
INSERT INTO inbox (run, verb, arguments, signal_key, value)
SELECT key, {verb}, {arguments}, {signal_key}, {value} FROM runs WHERE key = {run}
RETURNING key

-- name: requests
SELECT verb, arguments, value, key FROM inbox WHERE run = {run} ORDER BY key

-- name: is_posted
SELECT 1 FROM inbox WHERE key = {key}

-- name: requested
SELECT key FROM runs WHERE worker = {worker}
  AND EXISTS (SELECT 1 FROM inbox WHERE run = runs.key AND inbox.key {@not_deferred})

-- name: handled
DELETE FROM inbox WHERE key = {key}

-- name: signal_seq
SELECT seq FROM journal WHERE run = {run} AND signal_key = {signal_key}

-- name: has_signal
SELECT 1 FROM inbox WHERE run = {run} AND signal_key = {signal_key}
UNION ALL SELECT 1 FROM journal WHERE run = {run} AND signal_key = {signal_key}

-- name: unheld_run
-- The run's end, if nobody holds it and no request has to be answered first.
SELECT seq, awaited_signals FROM runs
WHERE key = {run} AND worker IS NULL AND awaited_signals IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM inbox WHERE run = {run})

-- name: advance_unheld
-- Without its token, the last holder cannot take this entry for a commit of its own that landed.
UPDATE runs SET seq = {seq}, updated_at = {now}, token = NULL WHERE key = {run}
