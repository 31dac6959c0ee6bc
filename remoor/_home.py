"""Where the default socket and store live. Nothing here creates a file."""

import os
from pathlib import Path


def default_address() -> str:
    """Where `remoor serve` listens and clients connect, unless told otherwise."""
    return os.environ.get("REMOOR_ADDRESS") or f"ipc://{_socket_folder() / 'remoor.sock'}"


def default_store() -> str:
    """The SQLite file of `remoor serve`, unless told otherwise."""
    return str(_state_folder() / "remoor.db")


def _socket_folder() -> Path:
    runtime = _xdg("XDG_RUNTIME_DIR")
    if runtime is None or os.environ.get("REMOOR_HOME"):
        return _state_folder()
    return runtime / "remoor"


def _state_folder() -> Path:
    if home := os.environ.get("REMOOR_HOME"):
        return Path(os.path.abspath(os.path.expanduser(home)))
    return (_xdg("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "remoor"


def _xdg(name: str) -> Path | None:
    """The XDG specification says to ignore a relative path."""
    value = os.environ.get(name, "")
    return Path(value) if os.path.isabs(value) else None
