-- name: holders
SELECT worker, seen_at IS NULL OR seen_at + lease < :now
FROM (SELECT DISTINCT worker FROM runs WHERE worker IS NOT NULL) AS holders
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
