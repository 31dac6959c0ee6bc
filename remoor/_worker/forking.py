"""Ends a child that agent code has forked, at the point where a script would have ended.

After `os.fork()`, the child has a copy of the whole worker. If it left the agent's code and went on
into ours, it would become a second worker that runs its parent's sessions.
"""

import asyncio
import atexit
import os
import sys
import traceback
from typing import Any, NoReturn


def exit_child(exc: BaseException | None = None) -> NoReturn:
    """Exit as Python does when a script raises `exc`, or ends without an exception."""
    status = 1
    try:
        if exc is None:
            status = 0
        elif not isinstance(exc, SystemExit):
            traceback.print_exception(exc)
        elif isinstance(exc.code, int | None):
            status = (exc.code or 0) & 0xFF
        else:
            print(exc.code, file=sys.stderr)
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def exit_child_after(task: asyncio.Task[Any] | None) -> NoReturn:
    """Exit as the task that forked has ended. If it only yielded to the loop, exit normally."""
    exit_child(task.exception() if task and task.done() and not task.cancelled() else None)
