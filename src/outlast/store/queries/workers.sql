-- name: renew
INSERT INTO workers (id, seen_at, lease, beat) VALUES ({worker}, {now}, {lease}, {beat})
ON CONFLICT (id) DO UPDATE SET {@new_beat}

-- name: extend
UPDATE workers SET {@new_beat} WHERE id = {worker}

-- name: new_beat
-- A slow transaction's time may be older than the last heartbeat's.
beat = {beat}, seen_at = CASE WHEN workers.seen_at < {now} THEN {now} ELSE workers.seen_at END

-- name: beats
-- The holder of a run is listed even if it has no row, with a lease that has run out.
SELECT id, beat, lease FROM workers
UNION ALL
SELECT DISTINCT worker, CAST(NULL AS BIGINT), -1 FROM runs
WHERE worker IS NOT NULL AND worker NOT IN (SELECT id FROM workers)

-- name: tokens
SELECT token FROM runs WHERE worker = {worker}

-- name: retire
DELETE FROM offers WHERE worker = {worker};
DELETE FROM workers WHERE id = {worker} AND NOT EXISTS (SELECT 1 FROM runs WHERE worker = {worker})

-- name: idle_workers
SELECT id, seen_at, beat FROM workers
WHERE seen_at + lease < {now} AND NOT EXISTS (SELECT 1 FROM runs WHERE worker = workers.id)
