-- What `check` reads. Each is one statement, and so sees one moment although workers are writing.

-- name: labels_of_run
SELECT label FROM labels WHERE run = {run}

-- name: tables_with_rows_of_no_run
SELECT 'labels' FROM labels WHERE NOT EXISTS (SELECT 1 FROM runs WHERE runs.key = labels.run)
UNION
SELECT 'places' FROM places WHERE NOT EXISTS (SELECT 1 FROM runs WHERE runs.key = places.run)

-- name: stray_places
-- The sweep frees the place of a call, but nothing else frees that of a run.
SELECT DISTINCT runs.id, name FROM places JOIN runs ON runs.key = places.run
WHERE state NOT IN ('holds', 'waits', 'passed')
   OR (call = '' AND status IN ('done', 'failed', 'cancelled'))

-- name: runs_in_no_line
SELECT id FROM runs
WHERE status = 'queued' AND wake_at IS NULL AND worker IS NULL
  AND NOT EXISTS (SELECT 1 FROM places WHERE run = runs.key)

-- name: sets_and_declarations
-- A set has no `kind`.
SELECT CAST(NULL AS TEXT), digest, content, governs FROM declared_sets
WHERE content <> '' OR {@set_is_in_use}
UNION ALL SELECT kind, name, data, false FROM declarations

-- name: progress_of_schedules
SELECT id, progress FROM schedules

-- name: page_of_events
SELECT key, handler, data FROM events WHERE key > {after} ORDER BY key LIMIT 1000

-- name: images
SELECT env FROM images

-- name: all_vector_spaces
SELECT id, namespace, model, sample FROM vector_spaces
