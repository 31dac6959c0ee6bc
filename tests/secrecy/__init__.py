"""`context` is in no file, log, event, error, metric or span."""
