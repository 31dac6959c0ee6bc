"""remoor's benchmarks and load generator. `python -m bench --help` lists the commands."""
