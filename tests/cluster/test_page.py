import re
import subprocess
import sys
from pathlib import Path

from tests.durability.rig import serving_environment

PAGE = (Path(__file__).parents[2] / "docs/cluster.md").read_text()


def test_the_three_node_setup_runs_as_written(url, socket_folder):
    (commands,) = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    (socket_folder / "remoor").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m remoor "$@"\n')
    (socket_folder / "remoor").chmod(0o700)
    variables = serving_environment()
    variables |= {"DATABASE_URL": url, "PATH": f"{socket_folder}:{variables['PATH']}"}
    commands = commands.replace("send ", "send --timeout 60 ")  # For a loaded machine.
    # The shell's last act kills its own process group: the nodes, if it failed before they stopped.
    shell = subprocess.run(
        ["bash", "-ec", f"trap 'kill -KILL 0' EXIT\n{commands}\necho done"],
        cwd=socket_folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    assert shell.stdout.split() == ["/usr", "/usr", "done"], shell.stderr
