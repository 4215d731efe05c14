-- name: children
SELECT id FROM runs WHERE parent = {id} ORDER BY key

-- name: count_children
SELECT status, count(*) FROM runs WHERE parent = {id} GROUP BY status ORDER BY status

-- name: set_budget
INSERT INTO spending (run, unit, spent, budget) VALUES ({run}, {unit}, 0, {amount})
ON CONFLICT (run, unit) DO UPDATE SET budget = {amount}

-- name: set_deadline
UPDATE runs SET deadline = {deadline} WHERE key = {run}

-- name: spent
SELECT unit, spent FROM spending WHERE run = {run} AND spent > 0

-- name: copy_limits
INSERT INTO spending (run, unit, spent, budget)
SELECT {copy}, unit, spent, budget FROM spending WHERE run = {run};
UPDATE runs SET deadline = (SELECT deadline FROM runs WHERE key = {run}) WHERE key = {copy}

-- name: tell_parent
INSERT INTO inbox (run, verb, arguments)
SELECT parents.key, 'child', {arguments} FROM runs JOIN runs AS parents ON parents.id = runs.parent
WHERE runs.id = {id} AND (runs.status = 'parked' OR NOT {only_if_parked})
