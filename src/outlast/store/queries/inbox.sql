-- name: post
INSERT INTO inbox (run, verb, arguments, signal_key, value)
SELECT key, :verb, :arguments, :signal_key, :value FROM runs WHERE key = :run
RETURNING key

-- name: requests
SELECT verb, arguments, value, key FROM inbox WHERE run = :run ORDER BY key

-- name: is_posted
SELECT 1 FROM inbox WHERE key = :key

-- name: requested
SELECT key FROM runs WHERE worker = :worker
  AND EXISTS (SELECT 1 FROM inbox WHERE run = runs.key AND inbox.key {not_deferred})

-- name: handled
DELETE FROM inbox WHERE key = :key

-- name: has_signal
SELECT 1 FROM inbox WHERE run = :run AND signal_key = :signal_key
UNION ALL SELECT 1 FROM journal WHERE run = :run AND signal_key = :signal_key
