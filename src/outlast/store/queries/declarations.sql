-- name: add_declared_set
INSERT INTO declared_sets (digest, content) VALUES ({digest}, {content})
ON CONFLICT (digest) DO UPDATE SET content = excluded.content

-- name: set_is_in_use
(governs OR digest IN (SELECT digest FROM declarers))

-- name: empty_unused_sets
-- The row stays, since its key is all that says that the set is older than another.
UPDATE declared_sets SET content = '' WHERE content <> '' AND NOT {@set_is_in_use}

-- name: add_declarer
DELETE FROM declarers WHERE worker NOT IN (SELECT id FROM workers);
INSERT INTO declarers (worker, digest) VALUES ({worker}, {digest}) ON CONFLICT DO NOTHING

-- name: drop_declarer
DELETE FROM declarers WHERE worker = {worker} AND digest = {digest}

-- name: declared_sets
-- Each set that governs or has workers, once for each worker, newest first.
SELECT declared_sets.digest, content, governs, worker, seen_at + lease >= {now}
FROM declared_sets
LEFT JOIN declarers ON declarers.digest = declared_sets.digest
LEFT JOIN workers ON workers.id = declarers.worker
WHERE governs OR worker IS NOT NULL
ORDER BY key DESC

-- name: depose_sets
UPDATE declared_sets SET governs = false WHERE governs

-- name: let_set_govern
UPDATE declared_sets SET governs = true WHERE digest = {digest}

-- name: declarations
SELECT kind, name, data FROM declarations

-- name: declarations_of
SELECT name, data FROM declarations WHERE kind = {kind} ORDER BY name

-- name: put_declaration
INSERT INTO declarations (kind, name, data, since, changed_at)
VALUES ({kind}, {name}, {data}, {now}, {now})
ON CONFLICT (kind, name) DO UPDATE SET data = excluded.data, changed_at = excluded.changed_at

-- name: drop_declaration
DELETE FROM declarations WHERE kind = {kind} AND name = {name}
