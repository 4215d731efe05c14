-- name: post
INSERT INTO inbox (run, verb, arguments, value)
SELECT key, :verb, :arguments, :value FROM runs WHERE key = :run
RETURNING key

-- name: requests
SELECT verb, arguments, value, key FROM inbox WHERE run = :run ORDER BY key

-- name: is_posted
SELECT 1 FROM inbox WHERE key = :key

-- name: requested
SELECT key FROM runs WHERE worker = :worker AND EXISTS (SELECT 1 FROM inbox WHERE run = runs.key)

-- name: handled
DELETE FROM inbox WHERE key = :key
