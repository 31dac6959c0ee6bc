"""The `remoor` command. This module is its entry point, and turns errors into one-line messages.

    serve, config, systemd   `remoor serve`, its settings, and its notifications to systemd
    grants                   the syntax of a token with its grant
    container                makes that process a container's init, and reads its CPU quota
    interpreter              keeps the pauses for the GIL and for garbage short in that process
    commands                 the other commands, which use only the public client
    connection               the connection options that those share
    conversation, screen     the interactive commands: `remoor chat` and `remoor top`
    reload                   `remoor serve --reload`, which watches the source
    transcript, table        how events and lists of sessions are printed
    values, answers          how values and questions are printed, and how answers are read
    units                    durations and sizes, as people write them

What only one command needs is imported when that command runs, so that the others start quickly.
"""

import io
import os
import signal
import sys
from typing import Any, NoReturn

import click

from remoor._cli import commands
from remoor._cli.serve import serve
from remoor._text import printable
from remoor.protocol.errors import RemoorError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """On Ctrl-C or a closed pipe, exit silently with 128 plus the signal's number."""
        try:
            try:
                return super().invoke(ctx)
            finally:
                if not sys.stdout.closed:  # `remoor acp` closes it.
                    sys.stdout.flush()
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        except BrokenPipeError:
            _discard_output()
            return 128 + signal.SIGPIPE


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="remoor", message="remoor %(version)s")
def cli() -> None:
    """Keep agent sessions alive, ordered and bounded while clients come and go.

    Start with `remoor serve`, and in another terminal `remoor send demo 'echo hello'`.
    """


for _command in (serve, *commands.ALL):
    cli.add_command(_command)


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    elif sys.stdout is None:  # The command was started with its stdout closed.
        sys.stdout = io.TextIOWrapper(io.FileIO(os.devnull, "w"))
    try:
        sys.exit(cli.main(prog_name="remoor", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except (RemoorError, OSError) as error:
        _fail(str(error), 1)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        _fail(f"unexpected {error!r}; set PYTHONDEVMODE=1 to see where", 1)


def _fail(message: str, status: int) -> NoReturn:
    print("remoor:", printable(" ".join(message.split())), file=sys.stderr)
    _discard_output()
    sys.exit(status)


def _discard_output() -> None:
    """Python flushes stdout again at exit, and would report the same failure a second time."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
