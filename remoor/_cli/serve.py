"""`remoor serve`: turn settings into a supervisor, and run it until it is told to stop."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import click

import remoor
from remoor._cli import config, container, interpreter
from remoor._cli.systemd import Notifier
from remoor._cli.token_table import TokenTable
from remoor._home import default_address, default_store

SHELL = "remoor.agents:Shell"


@click.command(params=config.parameters())
@click.option("--config", "file", metavar="FILE", envvar="REMOOR_CONFIG", help="A TOML file.")
def serve(file: str | None, **flags: object) -> None:
    """Run a supervisor for AGENT (package.module:name), or for the shell.

    To serve several agents, name each: chat=package.module:a research=package.module:b. A session
    gets the first unless it asks for another.

    Each option is also a TOML key (kill_after) and a variable (REMOOR_KILL_AFTER). Flags override
    variables, which override the file. A DURATION is like 20, 20s, 6h or never; a SIZE like 4MiB.
    """
    from remoor import _fork
    from remoor._log import Formatter, log
    from remoor._loop import EventLoop
    from remoor.supervisor.transport import descriptors

    settings = config.resolve(file, os.environ, flags)
    if is_pid_1 := os.getpid() == 1:
        container.split_off_init()
    console = logging.StreamHandler()
    console.setFormatter(Formatter())
    logging.basicConfig(handlers=[console])
    logging.getLogger("remoor").setLevel(settings["log_level"])
    for name, meant in config.misspelt_variables(os.environ).items():
        log.warning("ignoring an unknown variable", name=name, did_you_mean=meant)
    for setting in config.SETTINGS:
        if setting.secret:
            os.environ.pop(setting.variable, None)
    with suppress(FileNotFoundError):  # An agent that is installed needs no current folder.
        sys.path.insert(0, os.getcwd())
    del sys.argv[1:]  # The agent's module may parse the command line, and these options are ours.
    descriptors.raise_limit()
    _fork.reset_signals_in_children([signal.SIGINT, signal.SIGTERM])
    with asyncio.Runner(loop_factory=EventLoop) as runner:
        runner.run(_run(settings, is_pid_1))


def _supervisor(settings: Mapping[str, Any], auth: dict[str, remoor.Grant]) -> "remoor.Supervisor":
    listen = settings["listen"] or (default_address(),)
    agent, policy = _agent(settings, listen), config.policy(settings)
    if not auth and any(address.startswith(("tcp://", "http://")) for address in listen):
        raise click.UsageError("tcp and http need a token: give --token, or --token-file")
    secret_key = settings["secret_key"]
    if settings["secret_key_file"]:
        secret_key = config.read_secrets(settings["secret_key_file"], keys=True)[0]
    if not settings["listen"] and listen[0].startswith("ipc://"):
        _make_private_folder(listen[0].removeprefix("ipc://"))
    store = settings["store"] or _make_private_folder(default_store())
    return remoor.Supervisor(
        agent,
        workers=container.usable_cores() if settings["workers"] is None else settings["workers"],
        listen=listen,
        store=None if store == "none" else os.path.expanduser(store),
        policy=policy,
        auth=auth or None,
        secret_key=secret_key,
        handoff=settings["handoff"],
        peer_address=settings["peer_address"],
        lifespan=settings["lifespan"],
        on_event=settings["on_event"],
        origins=settings["origin"],
    )


def _agent(settings: Mapping[str, Any], listen: tuple[str, ...]) -> Any:
    """Return the agent to serve. The shell is the default only where no token is involved."""
    if settings["acp"]:
        from remoor import acp

        return acp.agent(settings["acp"])
    if settings["agent"]:
        return config.agents(settings)
    if any(address.startswith(("tcp://", "http://")) for address in listen):
        raise click.UsageError(
            "the shell lets every token run commands as you, so it is served beyond ipc only"
            f" when named: remoor serve {SHELL} ..."
        )
    return SHELL


def _make_private_folder(file: str) -> str:
    """Create the folder of `file` for this user alone, and return `file`."""
    folder = Path(file).parent
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as exc:
        why = f"cannot make the folder {folder} ({exc.strerror}); set REMOOR_HOME to another"
        raise remoor.RemoorError("unavailable", why) from None
    return file


async def _run(settings: Mapping[str, Any], is_pid_1: bool) -> None:
    """Serve until a signal or a handoff. The first signal drains, and a second stops at once."""
    from remoor._log import log

    systemd, started, stop = Notifier(), asyncio.Event(), asyncio.Event()
    tokens = TokenTable(settings)
    supervisor = _supervisor(settings, tokens.grants)
    supervisor._server.is_pid_1 = is_pid_1
    supervisor._server.on_taking_over = systemd.taking_over
    # Watching begins first, so that a save during the workers' first import is not missed.
    watching = _watch_source(settings, supervisor, started) if settings["reload"] else None
    main = asyncio.current_task()
    assert main is not None

    def on_signal(name: str) -> None:
        if stop.is_set() or not started.is_set():
            log.warning("stopping at once", signal=name)
            main.cancel()
        else:
            log.info("draining; signal again to stop at once", signal=name)
            stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number.name)

    with suppress(asyncio.CancelledError):
        async with AsyncExitStack() as running:
            try:
                await running.enter_async_context(supervisor)
            except BaseException:
                systemd.could_not_take_over()
                raise
            running.callback(asyncio.create_task(tokens.follow_file()).cancel)
            if watching:
                running.callback(watching.cancel)
            if settings["workers"] != 0:
                running.enter_context(interpreter.short_pauses())
            started.set()
            _print_addresses(supervisor.addresses)
            systemd.ready()
            if not await _wait_for_successor_or_signal(supervisor, stop):
                systemd.stopping()


def _watch_source(
    settings: Mapping[str, Any], supervisor: "remoor.Supervisor", started: asyncio.Event
) -> asyncio.Task[None]:
    if settings["workers"] == 0:
        raise click.UsageError("--reload replaces worker processes, so --workers cannot be 0")
    from remoor._cli import reload

    async def replace_workers() -> None:
        await started.wait()
        await supervisor._replace_workers()

    names = [*config.agents(settings).values(), settings["lifespan"]]
    folders = reload.source_folders(filter(None, names))
    return asyncio.create_task(reload.watch(folders, replace_workers), name="remoor reload")


async def _wait_for_successor_or_signal(
    supervisor: "remoor.Supervisor", stop: asyncio.Event
) -> bool:
    """Return True once a successor has taken over, or False once `stop` is set."""
    successor, signalled = asyncio.create_task(supervisor.wait()), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([successor, signalled], return_when=asyncio.FIRST_COMPLETED)
        if successor.done():
            successor.result()
        return successor.done()
    finally:
        successor.cancel()
        signalled.cancel()


def _print_addresses(addresses: list[str]) -> None:
    from remoor._log import log

    print("\n".join(f"listening on {address}" for address in addresses), flush=True)
    for address in addresses:
        if address.startswith("http://"):
            url = address.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
            log.info(f"the console is at {url}/ (open it in a browser, and enter your token)")
