"""The default places of the socket and the store. Nothing here creates a file."""

import hashlib
import os
from pathlib import Path

from remoor.protocol.address import parse
from remoor.protocol.errors import RemoorError


def default_address() -> str:
    """Return the address on which `remoor serve` listens and clients connect by default."""
    return os.environ.get("REMOOR_ADDRESS") or _socket_address(_socket_folder())


def default_store() -> str:
    """Return the path of the SQLite file that `remoor serve` uses by default."""
    return str(_state_folder() / "remoor.db")


def current_folder() -> str:
    """Like `os.getcwd`, but with an error that says what is wrong."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise RemoorError("invalid", "the current folder has been removed") from None


def absolute(path: str) -> str:
    """Return `path` from the root. For a relative one, this raises as `current_folder` does."""
    return path if os.path.isabs(path) else os.path.join(current_folder(), path)


def _socket_address(folder: Path) -> str:
    """A socket needs a private folder and a short path, and `folder` may have neither."""
    private = f"remoor-{os.geteuid()}"
    path = folder / private / "remoor.sock" if _is_shared(folder) else folder / "remoor.sock"
    try:
        return str(parse(f"ipc://{path}"))
    except RemoorError:
        # This does not follow TMPDIR, which may differ between a server and its clients.
        name = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]
        return f"ipc:///tmp/{private}/{name}.sock"


def _is_shared(folder: Path) -> bool:
    try:
        found = folder.stat()
    except OSError:
        return False
    return found.st_uid != os.geteuid() or bool(found.st_mode & 0o022)


def _socket_folder() -> Path:
    runtime = _xdg("XDG_RUNTIME_DIR")
    # After `su`, or in a container, the variable may name a folder that is another's or is missing.
    if runtime is None or os.environ.get("REMOOR_HOME") or not os.access(runtime, os.X_OK):
        return _state_folder()
    return runtime / "remoor"


def _state_folder() -> Path:
    if home := os.environ.get("REMOOR_HOME"):
        return Path(os.path.normpath(absolute(os.path.expanduser(home))))
    try:
        return (_xdg("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "remoor"
    except RuntimeError:
        raise RemoorError("invalid", "this user has no home folder; set REMOOR_HOME") from None


def _xdg(name: str) -> Path | None:
    """Return the folder in an XDG variable. Its specification says to ignore a relative path."""
    value = os.environ.get(name, "")
    return Path(value) if os.path.isabs(value) else None
