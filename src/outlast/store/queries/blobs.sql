-- name: add_blob
INSERT INTO blobs (digest, pack, start, length, frame)
VALUES (:digest, :pack, :start, :length, :frame)
ON CONFLICT (digest) DO NOTHING;

-- name: has_blob
SELECT 1 FROM blobs WHERE digest = :digest;

-- name: find_blob
SELECT pack, start, length, frame FROM blobs WHERE digest = :digest;

-- name: find_blobs
SELECT digest, pack, start, length, frame FROM blobs
WHERE digest IN (SELECT unhex(value) FROM json_each(:digests))
ORDER BY pack, start;
