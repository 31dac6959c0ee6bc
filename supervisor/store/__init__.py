"""Storage: none, SQLite or PostgreSQL. The SQL is written once, in `database`."""
