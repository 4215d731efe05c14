-- name: children
SELECT id FROM runs WHERE parent = :id ORDER BY key

-- name: charge
-- In order, so that two workers whose runs share ancestors do not deadlock.
WITH RECURSIVE charges (run, unit, amount) AS (VALUES (:run, :unit, :amount)),
line (key, parent, unit, amount) AS (
    SELECT key, parent, unit, amount FROM charges JOIN runs ON key = run
    UNION ALL SELECT runs.key, runs.parent, unit, amount FROM runs JOIN line ON runs.id = line.parent
)
INSERT INTO spending (run, unit, spent)
SELECT key, unit, sum(amount) FROM line WHERE true GROUP BY key, unit ORDER BY key, unit
ON CONFLICT (run, unit)
DO UPDATE SET spent = round(CAST(spending.spent + excluded.spent AS NUMERIC), 9)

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
INSERT INTO inbox (run, verb, arguments)
SELECT parents.key, 'child', :arguments FROM runs JOIN runs AS parents ON parents.id = runs.parent
WHERE runs.id = :id AND (runs.status = 'parked' OR NOT :only_if_parked)
