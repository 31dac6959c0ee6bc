"""A process that starts `remoor serve` by forking, so that a start costs no imports.

It is a subreaper: the workers of a killed supervisor stay its descendants. So "no process is left"
has an exact meaning, and nothing but its own tree is ever signalled. It answers one JSON line with
another, and kills its tree when its input closes.
"""

import contextlib
import gc
import importlib
import json
import os
import sys
import traceback

from remoor import _cli, _keeper

PRELOADED = (
    "uvloop",
    "remoor._cli.serve",
    "remoor._embed",
    "remoor.supervisor.transport.zmq_listener",
)

statuses = {}


def start(arguments, folder, out, err, prelude):
    if pid := os.fork():
        statuses[pid] = None
        return pid
    status = 1
    try:
        os.chdir(folder)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor, path in enumerate((out, err), 1):
            os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
        sys.argv = ["remoor", *arguments]
        exec(prelude, {})
        _cli.main()
        status = 0
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def reap():
    with contextlib.suppress(ChildProcessError):
        while (dead := os.waitpid(-1, os.WNOHANG))[0]:
            if dead[0] in statuses:
                statuses[dead[0]] = os.waitstatus_to_exitcode(dead[1])


def main():
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()
    tree = _keeper.Tree()
    commands = {"start": start, "status": statuses.get, "sweep": tree.kill}
    try:
        for line in sys.stdin:
            command, *arguments = json.loads(line)
            reap()
            print(json.dumps(commands[command](*arguments)), flush=True)
    finally:
        tree.kill()


if __name__ == "__main__":
    main()
