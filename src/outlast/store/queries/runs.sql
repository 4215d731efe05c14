-- name: needs_attention
-- The condition of the index `runs_by_attention`.
(needs_person OR (status = 'failed' AND NOT parent_knows))

-- name: run_rows
-- The fields of a RunRow, in order.
SELECT key, runs.id, task, parent, status, reason, worker, token, seq, checkpoint,
       created_at, updated_at, seen_at, seen_at + lease < {now}, needs_person, beat, wake_at,
       refusal, runs.labels, isolation, priority,
       EXISTS (SELECT 1 FROM places WHERE places.run = runs.key), {@needs_attention}
FROM runs LEFT JOIN workers ON workers.id = runs.worker

-- name: run
{@run_rows}
WHERE runs.id = {id}

-- name: runs
{@run_rows}
WHERE ({status} IS NULL OR status = {status}) AND ({parent} IS NULL OR parent = {parent})
ORDER BY key

-- name: run_is_wanted
({status} IS NULL OR status = {status})
  AND ({parent} IS NULL OR parent = {parent}) AND ({task} IS NULL OR task = {task})
  AND ({search} IS NULL OR replace(lower(runs.id), lower({search}), '') <> lower(runs.id))
  AND ({needs_person} IS NULL OR needs_person = {needs_person})
  AND ({needs_attention} IS NULL OR {@needs_attention} = {needs_attention})

-- name: page_of_runs
{@run_rows}
WHERE key < {before} AND {@run_is_wanted}
ORDER BY key DESC LIMIT {limit}

-- name: page_by_task
-- SQLite uses no index for a condition that may be switched off, so each of these repeats one.
{@run_rows}
WHERE task = {task} AND created_at >= 0 AND key < {before} AND {@run_is_wanted}
ORDER BY key DESC LIMIT {limit}

-- name: page_by_parent
{@run_rows}
WHERE parent = {parent} AND key < {before} AND {@run_is_wanted}
ORDER BY key DESC LIMIT {limit}

-- name: page_by_attention
{@run_rows}
WHERE {@needs_attention} AND key < {before} AND {@run_is_wanted}
ORDER BY key DESC LIMIT {limit}

-- name: page_of_failed
{@run_rows}
WHERE status = 'failed' AND key < {before} AND {@run_is_wanted}
ORDER BY key DESC LIMIT {limit}

-- name: page_by_label
{@run_rows}
JOIN labels AS rarest ON rarest.run = key
WHERE rarest.label = {label} AND rarest.run < {before} AND {@run_is_wanted}
  AND ({other_labels} = 0 OR {other_labels} = (
    SELECT count(*) FROM labels WHERE labels.run = key AND labels.label {@in_labels}
  ))
ORDER BY rarest.run DESC LIMIT {limit}

-- name: how_common_is_label
SELECT count(*) FROM (SELECT 1 FROM labels WHERE label = {label} LIMIT 1000) AS sample

-- name: count_needing_attention
SELECT count(*) FROM runs WHERE {@needs_attention}

-- name: set_labels
UPDATE runs SET labels = {labels} WHERE key = {run}

-- name: add_label
-- columns: label run
INSERT INTO labels (label, run) {rows}

-- name: put_off_start
UPDATE runs SET wake_at = {start_at} WHERE key = {run} AND wake_at < {start_at}

-- name: add_run
INSERT INTO runs (
    id, task, parent, status, wake_at, seq, checkpoint, created_at, updated_at, awaited_signals,
    isolation, priority
)
VALUES ({id}, {task}, {parent}, 'queued', {now}, 1, 0, {now}, {now}, '', {isolation}, {priority})
ON CONFLICT (id) DO NOTHING
RETURNING key

-- name: take_lease
UPDATE runs SET worker = {worker}, token = {token} WHERE key = {run}

-- name: has_run
SELECT 1 FROM runs WHERE key = {run}

-- name: hold
-- The check of a commit that has no entries.
UPDATE runs SET updated_at = {now}
WHERE key = {run} AND token = {token} AND seq = {seq} AND worker IS NOT NULL
RETURNING 1

-- name: confirm
-- It writes, so that its own commit waits for all that the first one waited for.
UPDATE runs SET seq = seq
WHERE key = {run} AND token = {token} AND seq = {seq} AND ({appends} OR worker IS NULL)
RETURNING 1

-- name: set_end
UPDATE runs SET seq = {seq}, checkpoint = {checkpoint}, updated_at = {now} WHERE key = {run}

-- name: set_status
UPDATE runs SET status = {status}, reason = {reason}, wake_at = {wake_at}, task = {task},
                crashes = {crashes}, needs_person = {needs_person},
                awaited_signals = {awaited_signals}, refusal = NULL,
                parent_knows = parent_knows AND {status} = 'failed'
WHERE key = {run}

-- name: note_parent_knows
-- A fork also waits for the children of its source, and is not their parent.
UPDATE runs SET parent_knows = true WHERE id = {child} AND parent = {parent} AND status = 'failed'

-- name: note_refusal
UPDATE runs SET refusal = {refusal}
WHERE key = {run} AND token = {token} AND status IN ('queued', 'running', 'waiting')

-- name: release
-- The token stays, so that a commit whose reply was lost can be recognised when it comes again.
-- The token is not in the WHERE, so that this waits for a claim that is still committing.
UPDATE runs SET
    worker = CASE WHEN token = {token} THEN NULL ELSE worker END,
    wake_at = CASE WHEN token = {token} AND status = 'running' THEN {now} ELSE wake_at END
WHERE key = {run}
