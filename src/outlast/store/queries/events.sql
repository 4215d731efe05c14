-- name: raise_event
INSERT INTO events (handler, data)
SELECT name, {data} FROM declarations WHERE kind = {kind} AND data IN ({of_any}, {of_this})

-- name: waiting_events
SELECT key, handler, data FROM events WHERE handler {@in_tasks} ORDER BY key LIMIT {limit}

-- name: take_event
DELETE FROM events WHERE key = {key} RETURNING 1

-- name: forget_unwanted_events
DELETE FROM events
WHERE handler NOT IN (SELECT name FROM declarations WHERE substr(kind, 1, 3) = 'on ')
