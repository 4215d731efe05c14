-- Limits. `store/places.py` explains the states of a row, and who is called when.

-- name: in_line
-- The order of a line, for the row `p`.
p.priority DESC, p.since, p.run

-- name: attended
-- Whether anyone would act if the row `p` were called. A call that has not come for two seconds
-- may need a slot that those behind it have.
(p.call = '' OR coalesce(p.due_at, 0) = 0 OR p.due_at > {now} - 2) AND EXISTS (
    SELECT 1 FROM runs CROSS JOIN offers JOIN workers ON workers.id = offers.worker
    WHERE runs.key = p.run AND seen_at + lease >= {now} AND offers.isolation >= runs.isolation
      AND (offers.task = runs.task
           OR substr(runs.id || '/', 1, length(family) + 1) = family || '/')
)

-- name: allowance
-- How an allowance stands, apart from the asker. Holders are counted only where that matters.
SELECT declared,
    CASE WHEN {counts} OR declared LIKE '%"concurrency"%' THEN (
        SELECT count(*) FROM places
        WHERE name = {name} AND key = {key} AND state = 'holds' AND (run <> {run} OR call <> {call})
    ) ELSE 0 END,
    (SELECT count(*) FROM starts
     WHERE name = {name} AND key = {key} AND until > {now} AND ticket <> {ticket}),
    EXISTS (SELECT 1 FROM places WHERE name = {name} AND key = {key} AND state <> 'holds'),
    EXISTS (SELECT 1 FROM runs WHERE key = {run} AND token = {token} AND worker IS NOT NULL)
        AND NOT EXISTS (SELECT 1 FROM places WHERE run = {run} AND call = {call})
FROM (
    SELECT (SELECT data FROM declarations WHERE {governed} AND kind = 'limit' AND name = {name})
        AS declared
) AS given

-- name: own_places
-- No row if the lease has been lost, and one of nulls if the asker has no rows.
SELECT places.id, name, places.key, state, since
FROM runs LEFT JOIN places ON places.run = runs.key AND call = {call}
WHERE runs.key = {run} AND token = {token} AND worker IS NOT NULL

-- name: line
SELECT p.id, p.run, p.call, p.state, p.priority, p.since, p.due_at FROM places AS p
WHERE p.name = {name} AND p.key = {key} AND p.state <> 'holds' AND {@attended}
ORDER BY {@in_line} LIMIT {limit}

-- name: expiries
SELECT until FROM starts
WHERE name = {name} AND key = {key} AND until > {now} AND ticket <> {ticket}
ORDER BY until LIMIT {limit} OFFSET {offset}

-- name: add_place
INSERT INTO places (
    run, call, name, key, state, ticket, priority, since, due_at, is_child, concurrency, rate, per
)
VALUES (
    {run}, {call}, {name}, {key}, {state}, {ticket}, {priority}, {since}, {due_at}, {is_child},
    {concurrency}, {rate}, {per}
)

-- name: queue_new_run
-- It is called if it is first in its line, and otherwise by whoever is ahead of it. A run that
-- starts later joins the line when it is first claimed.
INSERT INTO places (
    run, call, name, key, state, ticket, priority, since, due_at, is_child, concurrency, rate, per
)
SELECT {run}, '', {name}, {key}, 'waits', '', {priority}, {now}, CASE WHEN coalesce((
    SELECT p.priority FROM places AS p
    WHERE p.name = {name} AND p.key = {key} AND p.state <> 'holds' ORDER BY {@in_line} LIMIT 1
) < {priority}, true) THEN 0 END, {is_child}, {concurrency}, {rate}, {per}
FROM runs WHERE runs.key = {run} AND wake_at <= {now};
UPDATE runs SET wake_at = NULL WHERE key = {run} AND wake_at <= {now}

-- name: set_wake_at
UPDATE runs SET wake_at = {wake_at} WHERE key = {run}

-- name: call_waiter
UPDATE places SET due_at = {due_at} WHERE id = {id}

-- name: call_first_waiter
UPDATE places SET due_at = {due_at} WHERE (due_at IS NULL OR due_at > {due_at}) AND id = (
    SELECT p.id FROM places AS p
    WHERE p.name = {name} AND p.key = {key} AND p.state <> 'holds' AND p.state = 'waits'
    ORDER BY {@in_line} LIMIT 1
)

-- name: drop_place
DELETE FROM places WHERE id = {id}

-- name: drop_place_quietly
-- The trigger calls nobody for a waiter that was not called itself.
UPDATE places SET state = 'waits', due_at = NULL WHERE id = {id};
{@drop_place}

-- name: leave_place
DELETE FROM places WHERE run = {run} AND call = {call} AND ticket = {ticket}

-- name: leave_all_places
DELETE FROM places WHERE run = {run}

-- name: leave_lines
DELETE FROM places WHERE run = {run} AND (state <> 'holds' OR call <> '')

-- name: leave_places_of_calls
DELETE FROM places
WHERE run = {run} AND call <> '' AND (state = 'holds' OR ticket {@not_in_tickets})

-- name: add_start
INSERT INTO starts (ticket, name, key, per, until) VALUES ({ticket}, {name}, {key}, {per}, {until})
ON CONFLICT (ticket, name) DO UPDATE SET until = excluded.until

-- name: date_start
UPDATE starts SET until = {now} + per WHERE ticket = {ticket}

-- name: forget_starts
DELETE FROM starts WHERE until <= {now}

-- name: first_waiter
SELECT p.name, p.key, p.concurrency, p.rate, p.per FROM places AS p
WHERE p.name = {name} AND p.key = {key} AND p.state <> 'holds' ORDER BY {@in_line} LIMIT 1

-- What workers look for.

-- name: called_runs
SELECT runs.id, crashes, isolation, runs.priority, p.since FROM places AS p CROSS JOIN runs
WHERE p.due_at IS NOT NULL AND p.due_at + 0 <= {now} AND runs.key = p.run AND worker IS NULL
  AND task {@in_tasks} AND isolation <= {isolation}
  AND ({family} IS NULL OR (runs.id > {family} || '/' AND runs.id < {family} || '0'))
ORDER BY {@in_line} LIMIT {limit}

-- name: next_called
SELECT min(due_at) FROM places WHERE due_at > {after}

-- name: called_calls
SELECT ticket, due_at FROM runs CROSS JOIN places
WHERE worker = {worker} AND places.run = runs.key AND due_at IS NOT NULL AND call <> ''

-- name: run_called_at
SELECT min(due_at) FROM places WHERE run = {run}

-- name: limit_holding_run
SELECT name FROM places
WHERE run = {run} AND call = '' AND state = 'waits' AND (due_at IS NULL OR due_at > {now})

-- name: first_waiters
-- For each line and task that an offer covers, the first waiter, unless that has been called.
SELECT id FROM (
    SELECT p.id, p.due_at,
           row_number() OVER (PARTITION BY p.name, p.key, task ORDER BY {@in_line}) AS position
    FROM places AS p CROSS JOIN runs
    WHERE p.state = 'waits' AND runs.key = p.run AND task {@in_tasks}
      AND ({family} IS NULL OR substr(runs.id || '/', 1, length({family}) + 1) = {family} || '/')
) AS lines
WHERE position = 1 AND (due_at IS NULL OR due_at > {now})

-- What the sweep looks for.

-- name: places_of_calls
SELECT places.id, worker, beat, token = substr(ticket, 1, length(token))
FROM places CROSS JOIN runs LEFT JOIN workers ON workers.id = runs.worker
WHERE state = 'holds' AND call <> '' AND runs.key = places.run

-- name: has_waiters_or_calls
SELECT 1 FROM places WHERE state <> 'holds' OR call <> '' LIMIT 1

-- name: has_undated_calls
SELECT 1 FROM places WHERE due_at = 0 AND call <> '' LIMIT 1

-- name: date_calls
UPDATE places SET due_at = {now} WHERE due_at = 0 AND call <> ''

-- name: stalled_lines
-- Someone has been called who will not come, and someone who would has not been called.
SELECT name, key FROM (
    SELECT DISTINCT p.name, p.key FROM places AS p WHERE p.due_at <= {now} AND NOT ({@attended})
) AS line
WHERE EXISTS (
    SELECT 1 FROM places AS p
    WHERE p.name = line.name AND p.key = line.key AND p.state <> 'holds' AND p.state = 'waits'
      AND p.due_at IS NULL AND {@attended}
)
LIMIT 100

-- name: holders_with_held_descendants
-- The holders of each full allowance, all of whose holders have a descendant in its line.
SELECT line.name, line.key, runs.id
FROM (
    SELECT name, key, max(concurrency) AS concurrency FROM places
    WHERE state = 'waits' AND is_child GROUP BY name, key
) AS line CROSS JOIN places AS holder CROSS JOIN runs
WHERE holder.name = line.name AND holder.key = line.key AND holder.state = 'holds'
  AND runs.key = holder.run
  AND line.concurrency <= (
    SELECT count(*) FROM places WHERE name = line.name AND key = line.key AND state = 'holds'
  )
  AND NOT EXISTS (
    SELECT 1 FROM places AS other CROSS JOIN runs AS ancestor
    WHERE other.name = line.name AND other.key = line.key AND other.state = 'holds'
      AND ancestor.key = other.run AND (other.call <> '' OR NOT EXISTS (
        SELECT 1 FROM runs AS descendant CROSS JOIN places AS p
        WHERE descendant.id > ancestor.id || '/' AND descendant.id < ancestor.id || '0'
          AND p.run = descendant.key AND p.name = line.name AND p.key = line.key
          AND p.state = 'waits'
      ))
  )
ORDER BY runs.key DESC

-- name: is_in_line
SELECT 1 FROM places WHERE run = {run} AND name = {name} AND key = {key} AND state = 'waits' LIMIT 1

-- What people are shown.

-- name: use_of_limits
SELECT name, max(concurrency), max(rate), max(per),
       count(*) FILTER (WHERE state = 'holds'), count(*) FILTER (WHERE state = 'waits')
FROM places GROUP BY name

-- name: recent_starts
SELECT name, count(*) FROM starts WHERE until > {now} GROUP BY name

-- name: waiters_of_limit
SELECT runs.id, task, p.key, p.call <> '', runs.priority, p.since FROM places AS p CROSS JOIN runs
WHERE p.name = {name} AND p.state = 'waits' AND runs.key = p.run
ORDER BY {@in_line} LIMIT {limit}
