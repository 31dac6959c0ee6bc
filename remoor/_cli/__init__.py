"""The `remoor` command. What only one command needs is imported when that command runs."""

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
        """End as a Unix tool does on Ctrl-C or a closed pipe, before click has its say."""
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
    elif sys.stdout is None:  # started with `>&-`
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
