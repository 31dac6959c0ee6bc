"""Agent code behaves as it does in a script, in a worker process and with `workers=0`."""
