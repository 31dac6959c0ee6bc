"""Several supervisors on one PostgreSQL, which is their only coordinator."""
