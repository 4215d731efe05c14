-- name: add_blob
INSERT INTO blobs (digest, pack, start, length, frame)
VALUES (:digest, :pack, :start, :length, :frame)
ON CONFLICT (digest) DO NOTHING;

-- name: has_blob
SELECT 1 FROM blobs WHERE digest = :digest;

-- name: find_blob
SELECT pack, start, length, frame FROM blobs WHERE digest = :digest;

-- name: list_blobs
SELECT key, digest FROM blobs WHERE key > :after ORDER BY key LIMIT 1000;
