-- name: due
-- One short walk of the index for each task, so runs that wait or that nobody knows cost nothing.
SELECT runs.id, crashes FROM json_each(:tasks) AS known JOIN runs ON runs.key IN (
    SELECT key FROM runs
    WHERE task = known.value AND wake_at <= :now AND worker IS NULL
    ORDER BY wake_at LIMIT :limit
)
ORDER BY wake_at LIMIT :limit

-- name: due_descendants
SELECT id, crashes FROM runs
WHERE id > :family || '/' AND id < :family || '0' AND parent IS NOT NULL
  AND wake_at <= :now AND worker IS NULL AND task IN (SELECT value FROM json_each(:tasks))
ORDER BY wake_at LIMIT :limit

-- name: busy_descendant
SELECT 1 FROM runs
WHERE id > :family || '/' AND id < :family || '0' AND parent IS NOT NULL
  AND status IN ('queued', 'running') AND task IN (SELECT value FROM json_each(:tasks))
LIMIT 1

-- name: unanswered
SELECT DISTINCT id, crashes FROM inbox CROSS JOIN runs ON runs.key = inbox.run
WHERE worker IS NULL LIMIT :limit

-- name: holders
SELECT worker, seen_at IS NULL OR seen_at + lease < :now
FROM (SELECT DISTINCT worker FROM runs WHERE worker IS NOT NULL)
LEFT JOIN workers ON workers.id = worker

-- name: held_by
SELECT id, task, crashes + 1 FROM runs WHERE worker = :worker

-- name: withdraw_offer
DELETE FROM offers WHERE worker = :worker AND offer = :offer

-- name: make_offer
INSERT INTO offers (worker, offer, task, family) VALUES (:worker, :offer, :task, :family)

-- name: offering
SELECT DISTINCT worker FROM offers JOIN workers ON workers.id = offers.worker
WHERE seen_at + lease >= :now
  AND (task = :task OR substr(:id || '/', 1, length(family) + 1) = family || '/')

-- name: is_due
SELECT 1 FROM runs WHERE key = :run
  AND (wake_at <= :now OR status = 'running' OR EXISTS (SELECT 1 FROM inbox WHERE run = :run))

-- name: next_wake
SELECT min(wake_at) FROM runs WHERE wake_at IS NOT NULL AND worker IS NULL
