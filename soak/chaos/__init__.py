"""200 runs on three machines, while workers, networks, the database and the bucket fail."""
