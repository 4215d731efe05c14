-- name: count_due
-- A run whose worker has gone silent needs another just as a queued one does.
SELECT task, count(*) FROM (
    SELECT task FROM runs WHERE wake_at <= :now AND worker IS NULL
    UNION ALL
    SELECT task FROM runs LEFT JOIN workers ON workers.id = runs.worker
    WHERE runs.worker IS NOT NULL AND (seen_at IS NULL OR seen_at + lease < :now)
      AND (status <> 'waiting' OR wake_at <= :now)
) AS unserved
GROUP BY task

-- name: count_parked
SELECT reason, count(*) FROM runs WHERE status = 'parked' GROUP BY reason

-- name: count_needy
SELECT count(*) FROM runs WHERE needs_person
