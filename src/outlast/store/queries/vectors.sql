-- The vectors of facts. Those that write or compare vectors differ between the databases.

-- name: vector_spaces
SELECT id, sample FROM vector_spaces WHERE namespace = {namespace} AND model = {model} ORDER BY id

-- name: add_vector_space
INSERT INTO vector_spaces (id, namespace, model, sample)
VALUES ({space}, {namespace}, {model}, {sample})
ON CONFLICT DO NOTHING

-- name: forget_vector_spaces
DELETE FROM vector_spaces WHERE namespace = {namespace}

-- name: facts_to_embed
SELECT key, value, checksum FROM facts WHERE namespace = {namespace}
AND NOT EXISTS (SELECT 1 FROM fact_vectors WHERE fact = facts.id AND space = {space})
LIMIT {limit}

-- name: page_of_vectors
SELECT fact_vectors.id, namespace, key, vector, fact_vectors.checksum
FROM fact_vectors JOIN facts ON facts.id = fact
WHERE fact_vectors.id > {after} ORDER BY fact_vectors.id LIMIT 100
