"""Storage for runs, their journals and their files, on SQLite or PostgreSQL."""
