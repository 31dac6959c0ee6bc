"""`python stumble.py HOW ARGUMENTS...` runs `remoor` with a migration that goes a row at a time.

With "die", it is killed just before its fourth slice is committed. With the path of a file, it
prints "migrating" and stops in the middle until that file exists.
"""

import itertools
import os
import runpy
import signal
import sys
import time

from remoor.supervisor.store import migrations

how, slices, write_progress = (
    sys.argv.pop(1),
    itertools.count(1),
    migrations.Migration._write_progress,
)


def stumble(*arguments):
    write_progress(*arguments)
    if next(slices) != 4:
        return
    if how == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    print("migrating", flush=True)
    while not os.path.exists(how):
        time.sleep(0.01)


migrations.Migration._write_progress = stumble
migrations.format_2.one_slice = lambda rows: rows[:1]
runpy.run_module("remoor", run_name="__main__")
