-- name: run_rows
-- The fields of a RunRow, in order.
SELECT key, runs.id, task, parent, status, reason, worker, token, seq, checkpoint,
       created_at, updated_at, seen_at, seen_at + lease < :now, needs_person, beat, wake_at,
       refusal, isolation
FROM runs LEFT JOIN workers ON workers.id = runs.worker

-- name: run
{run_rows}
WHERE runs.id = :id

-- name: runs
{run_rows}
WHERE (:status IS NULL OR status = :status) AND (:parent IS NULL OR parent = :parent)
ORDER BY key

-- name: page_of_runs
{run_rows}
WHERE key < :before AND (:status IS NULL OR status = :status)
  AND (:parent IS NULL OR parent = :parent) AND (:task IS NULL OR task = :task)
  AND (:search IS NULL OR replace(lower(runs.id), lower(:search), '') <> lower(runs.id))
  AND (:needs_person IS NULL OR needs_person = :needs_person)
ORDER BY key DESC LIMIT :limit

-- name: add_run
INSERT INTO runs (
    id, task, parent, status, wake_at, seq, checkpoint, created_at, updated_at, awaited_signals,
    isolation
)
VALUES (:id, :task, :parent, 'queued', :now, 1, 0, :now, :now, '', :isolation)
ON CONFLICT (id) DO NOTHING
RETURNING key

-- name: take_lease
UPDATE runs SET worker = :worker, token = :token WHERE key = :run

-- name: has_run
SELECT 1 FROM runs WHERE key = :run

-- name: hold
-- The check of a commit that has no entries.
UPDATE runs SET updated_at = :now
WHERE key = :run AND token = :token AND seq = :seq AND worker IS NOT NULL
RETURNING 1

-- name: confirm
-- It writes, so that its own commit waits for all that the first one waited for.
UPDATE runs SET seq = seq
WHERE key = :run AND token = :token AND seq = :seq AND (:appends OR worker IS NULL)
RETURNING 1

-- name: set_end
UPDATE runs SET seq = :seq, checkpoint = :checkpoint, updated_at = :now WHERE key = :run

-- name: set_status
UPDATE runs SET status = :status, reason = :reason, wake_at = :wake_at, task = :task,
                crashes = :crashes, needs_person = :needs_person, awaited_signals = :awaited_signals,
                refusal = NULL
WHERE key = :run

-- name: note_refusal
UPDATE runs SET refusal = :refusal
WHERE key = :run AND token = :token AND status IN ('queued', 'running', 'waiting')

-- name: release
-- The token stays, so that a commit whose reply was lost can be recognised when it comes again.
-- The token is not in the WHERE, so that this waits for a claim that is still committing.
UPDATE runs SET
    worker = CASE WHEN token = :token THEN NULL ELSE worker END,
    wake_at = CASE WHEN token = :token AND status = 'running' THEN :now ELSE wake_at END
WHERE key = :run
