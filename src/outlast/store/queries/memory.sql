-- name: forget_fact
DELETE FROM facts_text WHERE rowid IN (SELECT id FROM facts WHERE namespace = :namespace AND key = :key);
DELETE FROM facts WHERE namespace = :namespace AND key = :key

-- name: keep_fact
INSERT INTO facts (namespace, key, value) VALUES (:namespace, :key, :value);
INSERT INTO facts_text (rowid, text) VALUES (last_insert_rowid(), :text)

-- name: fact
SELECT value FROM facts WHERE namespace = :namespace AND key = :key

-- name: search_facts
SELECT key, value FROM facts_text JOIN facts ON facts.id = facts_text.rowid
WHERE facts_text MATCH :query AND namespace = :namespace
ORDER BY rank, key LIMIT :limit
