"""A deterministic simulator: the real actors, pool, workers, clients and SQL, on fake time."""
