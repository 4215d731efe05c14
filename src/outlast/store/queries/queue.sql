-- name: priorities
-- The priorities that each task's free runs have, with one step down an index for each.
WITH RECURSIVE levels (task, priority) AS (
    SELECT task, (
        SELECT max(priority) FROM runs
        WHERE task = known.task AND wake_at IS NOT NULL AND worker IS NULL
    ) FROM {@known_tasks} AS known
    UNION ALL SELECT task, (
        SELECT max(priority) FROM runs
        WHERE task = levels.task AND priority < levels.priority
          AND wake_at IS NOT NULL AND worker IS NULL
    ) FROM levels WHERE priority IS NOT NULL
)

-- name: due_descendants
SELECT id, crashes, isolation, priority, wake_at FROM runs
WHERE id > {family} || '/' AND id < {family} || '0' AND parent IS NOT NULL
  AND wake_at <= {now} AND worker IS NULL AND task {@in_tasks} AND isolation <= {isolation}
ORDER BY priority DESC, wake_at LIMIT {limit}

-- name: busy_descendant
SELECT 1 FROM runs
WHERE id > {family} || '/' AND id < {family} || '0' AND parent IS NOT NULL
  AND status IN ('queued', 'running') AND task {@in_tasks} AND isolation <= {isolation}
  AND (status = 'running' OR wake_at IS NOT NULL
       OR EXISTS (SELECT 1 FROM places WHERE run = runs.key AND due_at IS NOT NULL))
LIMIT 1

-- name: unanswered
-- CROSS JOIN makes SQLite start from the inbox, which is nearly empty.
SELECT DISTINCT id, crashes, 0 FROM inbox CROSS JOIN runs
WHERE runs.key = inbox.run AND worker IS NULL AND inbox.key {@not_deferred}
LIMIT {limit}

-- name: held_by
-- Losing its worker is a crash only for a run that was running.
SELECT runs.id, crashes + CASE status WHEN 'running' THEN 1 ELSE 0 END, isolation, worker, beat
FROM runs LEFT JOIN workers ON workers.id = runs.worker
WHERE worker {@in_workers} AND task {@in_tasks} AND isolation <= {isolation}

-- name: withdraw_offer
DELETE FROM offers WHERE worker = {worker} AND offer = {offer}

-- name: make_offer
-- columns: worker offer task family isolation address
INSERT INTO offers (worker, offer, task, family, isolation, address) {rows}

-- name: address_of
SELECT address FROM offers WHERE worker = {worker} AND address IS NOT NULL LIMIT 1

-- name: offering
SELECT DISTINCT worker FROM offers JOIN workers ON workers.id = offers.worker
WHERE seen_at + lease >= {now} AND isolation >= {isolation}
  AND (task = {task} OR substr({id} || '/', 1, length(family) + 1) = family || '/')

-- name: is_due
SELECT 1 FROM runs WHERE key = {run}
  AND (wake_at <= {now} OR status = 'running'
       OR EXISTS (SELECT 1 FROM places WHERE run = {run} AND due_at <= {now})
       OR EXISTS (SELECT 1 FROM inbox WHERE run = {run} AND inbox.key {@not_deferred}))

-- name: next_wake
SELECT min(at) FROM (
    SELECT min(wake_at) AS at FROM runs WHERE wake_at IS NOT NULL AND worker IS NULL
    UNION ALL SELECT min(due_at) FROM places WHERE due_at > 0
) AS times

-- name: count_due
-- A run whose worker has gone silent needs another just as a queued one does.
SELECT task, count(*) FROM (
    SELECT task FROM runs WHERE wake_at <= {now} AND worker IS NULL
    UNION ALL
    SELECT task FROM runs WHERE key IN (SELECT run FROM places WHERE due_at <= {now})
      AND worker IS NULL AND NOT coalesce(wake_at <= {now}, false)
    UNION ALL
    SELECT task FROM runs LEFT JOIN workers ON workers.id = runs.worker
    WHERE runs.worker IS NOT NULL AND (seen_at IS NULL OR seen_at + lease < {now})
      AND (status <> 'waiting' OR wake_at <= {now})
) AS unserved
GROUP BY task

-- name: count_parked
SELECT reason, count(*) FROM runs WHERE status = 'parked' GROUP BY reason

-- name: count_needing_person
SELECT count(*) FROM runs WHERE needs_person
