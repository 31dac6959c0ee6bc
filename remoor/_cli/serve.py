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
from remoor._cli import config
from remoor._cli.systemd import Notifier
from remoor._home import default_address, default_store

SHELL = "remoor.agents:Shell"


@click.command(params=config.parameters())
@click.option("--config", "file", metavar="FILE", envvar="REMOOR_CONFIG", help="A TOML file.")
def serve(file: str | None, **flags: object) -> None:
    """Run a supervisor for AGENT (package.module:name), or for the shell.

    Each option is also a TOML key (kill_after) and a variable (REMOOR_KILL_AFTER). Flags override
    variables, which override the file. A DURATION is like 20, 20s, 6h or never; a SIZE like 4MiB.
    """
    import uvloop

    from remoor._log import log
    from remoor.supervisor import descriptors

    settings = config.resolve(file, os.environ, flags)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("remoor").setLevel(settings["log_level"])
    for name, meant in config.misspelt_variables(os.environ).items():
        log.warning("ignoring an unknown variable", name=name, did_you_mean=meant)
    for setting in config.SETTINGS:
        if setting.secret:
            os.environ.pop(setting.variable, None)
    sys.path.insert(0, os.getcwd())
    descriptors.raise_limit()
    uvloop.run(_run(settings))


def _supervisor(settings: Mapping[str, Any]) -> "remoor.Supervisor":
    listen = settings["listen"] or (default_address(),)
    agent, policy, auth = _agent(settings, listen), config.policy(settings), _grants(settings)
    if not auth and any(address.startswith(("tcp://", "http://")) for address in listen):
        raise click.UsageError("tcp and http need a token: give --token, or --token-file")
    secret_key = settings["secret_key"]
    if settings["secret_key_file"]:
        secret_key = config.read_secrets(settings["secret_key_file"])[0]
    if not settings["listen"] and listen[0].startswith("ipc://"):
        _make_private_folder(listen[0].removeprefix("ipc://"))
    store = settings["store"] or _make_private_folder(default_store())
    return remoor.Supervisor(
        agent,
        workers=_cores() if settings["workers"] is None else settings["workers"],
        listen=listen,
        store=None if store == "none" else os.path.expanduser(store),
        policy=policy,
        auth=auth or None,
        secret_key=secret_key,
        handoff=settings["handoff"],
        peer_address=settings["peer_address"],
    )


def _agent(settings: Mapping[str, Any], listen: tuple[str, ...]) -> Any:
    if settings["acp"]:
        from remoor import acp

        return acp.agent(settings["acp"])
    if settings["agent"]:
        return settings["agent"]
    if any(address.startswith(("tcp://", "http://")) for address in listen):
        raise click.UsageError(
            "the shell lets every token run commands as you, so it is served beyond ipc only"
            f" when named: remoor serve {SHELL} ..."
        )
    return SHELL


def _grants(settings: Mapping[str, Any]) -> dict[str, remoor.Grant]:
    filed = config.read_secrets(settings["token_file"]) if settings["token_file"] else []
    entries = [(entry, False) for entry in (*settings["token"], *filed)]
    entries += [(entry, True) for entry in settings["readonly_token"]]
    grants: dict[str, remoor.Grant] = {}
    for entry, readonly in entries:
        tenant, token = entry.split(":", 1) if ":" in entry else ("default", entry)
        if not tenant or token.split() != [token]:
            raise click.UsageError("a token is TOKEN or TENANT:TOKEN, not empty and with no spaces")
        grant = remoor.Grant(tenant, readonly=readonly)
        if grants.setdefault(token, grant) != grant:
            raise click.UsageError("one token is given twice, with different tenants or rights")
    return grants


def _make_private_folder(file: str) -> str:
    Path(file).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return file


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


async def _run(settings: Mapping[str, Any]) -> None:
    from remoor._log import log

    systemd, started, stop = Notifier(), asyncio.Event(), asyncio.Event()
    supervisor = _supervisor(settings)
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
            if settings["handoff"]:
                systemd.taking_over()
            try:
                await running.enter_async_context(supervisor)
            except BaseException:
                systemd.could_not_take_over()
                raise
            started.set()
            _announce(supervisor.addresses)
            systemd.ready()
            if not await _replaced(supervisor, stop):
                systemd.stopping()


async def _replaced(supervisor: "remoor.Supervisor", stop: asyncio.Event) -> bool:
    """Wait for a successor (True) or a signal (False)."""
    successor, signalled = asyncio.create_task(supervisor.wait()), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([successor, signalled], return_when=asyncio.FIRST_COMPLETED)
        if successor.done():
            successor.result()
        return successor.done()
    finally:
        successor.cancel()
        signalled.cancel()


def _announce(addresses: list[str]) -> None:
    from remoor._log import log

    print("\n".join(f"listening on {address}" for address in addresses), flush=True)
    for address in addresses:
        if address.startswith("http://"):
            url = address.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
            log.info(f"the console is at {url}/ (open it in a browser, and enter your token)")
