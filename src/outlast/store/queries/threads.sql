-- name: thread
SELECT key, epoch, head FROM threads WHERE name = {name}

-- name: thread_names
SELECT name FROM threads ORDER BY name

-- name: threads_with_label
SELECT name FROM threads WHERE key IN (SELECT thread FROM thread_notes WHERE label = {label})

-- name: take_thread
-- It writes even if the thread is there, and so locks it.
INSERT INTO threads (name, epoch) VALUES ({name}, 0)
ON CONFLICT (name) DO UPDATE SET epoch = threads.epoch
RETURNING key, epoch, head

-- name: set_head
UPDATE threads SET head = {layer}, epoch = epoch + 1
WHERE key = {thread} AND head IS DISTINCT FROM {layer}

-- name: thread_layers
SELECT id, parent, last, cut, run, visit, since FROM thread_layers WHERE thread = {thread}
ORDER BY key

-- name: threads_of_run
SELECT DISTINCT thread FROM thread_layers WHERE run = {run} ORDER BY thread

-- name: unfinished_on_thread
SELECT runs.id FROM thread_layers JOIN runs ON runs.key = run
WHERE thread = {thread} AND status NOT IN ('done', 'failed', 'cancelled') LIMIT 1

-- name: add_layer
INSERT INTO thread_layers (thread, id, parent, last, cut, run, visit, since)
VALUES ({thread}, {id}, {parent}, {last}, {cut}, {run}, {visit}, {since})
ON CONFLICT (thread, id) DO NOTHING

-- name: drop_layer
DELETE FROM thread_notes WHERE thread = {thread} AND layer = {layer};
DELETE FROM thread_pieces WHERE thread = {thread} AND layer = {layer};
DELETE FROM thread_layers WHERE thread = {thread} AND id = {layer}

-- name: layer_extent
SELECT count(*), coalesce(max(CASE WHEN main THEN position END), 0) FROM thread_notes
WHERE thread = {thread} AND layer = {layer} AND position <= {cut}

-- name: last_note
SELECT coalesce(max(key), 0) FROM thread_notes

-- name: add_note
-- columns: thread layer space id main position label data checksum
INSERT INTO thread_notes (thread, layer, space, id, main, position, label, data, checksum) {rows}

-- name: backdate_notes
UPDATE thread_notes SET position = {position}
WHERE thread = {thread} AND space = {space} AND id = {id} AND layer = {layer}
  AND position > {position}

-- name: add_piece
-- columns: thread digest layer base data
INSERT INTO thread_pieces (thread, digest, layer, base, data) {rows}
ON CONFLICT (thread, digest, layer) DO NOTHING

-- name: thread_spaces
SELECT DISTINCT space FROM thread_notes WHERE thread = {thread}

-- name: page_of_notes
SELECT layer, key, position, id FROM thread_notes
WHERE thread = {thread} AND space = {space} AND id <= {id} AND (id < {id} OR key < {key}) AND main
ORDER BY id DESC, key DESC LIMIT {limit}

-- name: notes_at
SELECT layer, key, position, space, id, main, data, label, checksum FROM thread_notes
WHERE thread = {thread} AND space = {space} AND id = {id} ORDER BY key

-- name: all_notes
SELECT layer, key, position, space, id, main, data, label, checksum FROM thread_notes
WHERE thread = {thread} ORDER BY key

-- name: drop_thread
DELETE FROM thread_notes WHERE thread = {thread};
DELETE FROM thread_pieces WHERE thread = {thread};
DELETE FROM thread_layers WHERE thread = {thread};
DELETE FROM threads WHERE key = {thread}

-- name: all_pieces
SELECT layer, digest, base, data FROM thread_pieces WHERE thread = {thread}

-- name: thread_names_of_run
SELECT name FROM threads WHERE key IN (SELECT thread FROM thread_layers WHERE run = {run})

-- name: thread_names_of_layer
SELECT name FROM threads WHERE key IN (SELECT thread FROM thread_layers WHERE id = {layer})

-- name: layers_of_present_runs
SELECT thread_layers.id FROM thread_layers JOIN runs ON runs.key = run WHERE thread = {thread}

-- name: adopt_pin
UPDATE thread_layers SET run = {run}
WHERE thread = {thread} AND id = {layer}
  AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.key = thread_layers.run)

-- name: last_of_first_notes
SELECT coalesce(max(key), 0) FROM (
    SELECT key FROM thread_notes WHERE thread = {thread} AND layer = {layer}
    ORDER BY key LIMIT {count}
) AS first_notes
