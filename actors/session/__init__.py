"""One session, as a state machine. Start with `phases`, `machine` and `deadline`."""
