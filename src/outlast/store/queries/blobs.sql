-- name: add_blob
-- columns: digest pack start length frame
INSERT INTO blobs (digest, pack, start, length, frame) {rows}
ON CONFLICT (digest) DO NOTHING

-- name: find_blob
SELECT pack, start, length, frame FROM blobs WHERE digest = {digest}

-- name: pack_is_kept
SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM dropped_packs WHERE name = {pack})

-- name: setting
SELECT value FROM settings WHERE name = {name}

-- name: add_setting
INSERT INTO settings (name, value) VALUES ({name}, {value}) ON CONFLICT (name) DO NOTHING

-- name: image
SELECT snapshot, env FROM images
WHERE key = {key} AND EXISTS (SELECT 1 FROM journal WHERE snapshot = images.snapshot)

-- name: keep_image
INSERT INTO images (key, snapshot, env) VALUES ({key}, {snapshot}, {env})
ON CONFLICT (key) DO UPDATE SET snapshot = excluded.snapshot, env = excluded.env
