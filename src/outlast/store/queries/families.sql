-- name: children
SELECT id FROM runs WHERE parent = :id ORDER BY key

-- name: charge
WITH RECURSIVE line (key, parent) AS (
    SELECT key, parent FROM runs WHERE key = :run
    UNION ALL SELECT runs.key, runs.parent FROM runs JOIN line ON runs.id = line.parent
)
INSERT INTO spending (run, unit, spent) SELECT key, :unit, :amount FROM line WHERE true
ON CONFLICT (run, unit) DO UPDATE SET spent = round(spent + :amount, 9)

-- name: set_budget
INSERT INTO spending (run, unit, spent, budget) VALUES (:run, :unit, 0, :amount)
ON CONFLICT (run, unit) DO UPDATE SET budget = :amount

-- name: set_deadline
UPDATE runs SET deadline = :deadline WHERE key = :run

-- name: limits
WITH RECURSIVE line (key, id, parent, deadline) AS (
    SELECT key, id, parent, deadline FROM runs WHERE key = :run
    UNION ALL SELECT runs.key, runs.id, runs.parent, runs.deadline
    FROM runs JOIN line ON runs.id = line.parent
)
SELECT id, deadline, unit, spent FROM line
LEFT JOIN spending ON spending.run = line.key AND spent >= budget

-- name: spent
SELECT unit, spent FROM spending WHERE run = :run AND spent > 0

-- name: copy_limits
INSERT INTO spending (run, unit, spent, budget)
SELECT :copy, unit, spent, budget FROM spending WHERE run = :run;
UPDATE runs SET deadline = (SELECT deadline FROM runs WHERE key = :run) WHERE key = :copy

-- name: tell_parent
INSERT INTO inbox (run, verb, arguments) SELECT key, 'child', :arguments FROM runs WHERE id = :parent
