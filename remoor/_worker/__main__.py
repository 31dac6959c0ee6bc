"""Runs a worker process: `python -m remoor._worker LINK_FD [LISTENER_FD]`."""

from remoor._worker.process import main

if __name__ == "__main__":
    main()
