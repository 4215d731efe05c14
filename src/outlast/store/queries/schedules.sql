-- name: schedules
SELECT name, data, since, changed_at, version, progress
FROM declarations LEFT JOIN schedules ON schedules.id = name
WHERE kind = 'schedule'
ORDER BY name

-- name: move_schedule
-- Gives a row only if neither the progress nor the declaration has changed since they were read.
INSERT INTO schedules (id, version, progress)
SELECT name, {version} + 1, {progress} FROM declarations
WHERE kind = 'schedule' AND name = {id} AND data = {data}
ON CONFLICT (id) DO UPDATE SET version = excluded.version, progress = excluded.progress
WHERE schedules.version = {version}
RETURNING 1

-- name: forget_removed_schedules
DELETE FROM schedules WHERE id NOT IN (SELECT name FROM declarations WHERE kind = 'schedule')
