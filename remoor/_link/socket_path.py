"""Checks that an `ipc` path, and the peer behind it, belong to this user. Both ends do that."""

import os
import stat

import zmq

from remoor.protocol.errors import RemoorError


def check_path(path: str) -> os.stat_result | None:
    """Return the status of the socket at `path`, or None if nothing is there.

    Raises `unsafe_socket` if the socket or its folder cannot be trusted.
    """
    folder = os.path.dirname(path)
    try:
        _check_folder(folder, os.stat(folder))
        found = os.lstat(path)
    except FileNotFoundError:
        return None
    except PermissionError:
        raise _unsafe(f"no permission to reach {path}") from None
    except OSError as exc:
        raise _unsafe(f"cannot reach {path}: {exc.strerror}") from None
    if stat.S_ISLNK(found.st_mode):
        raise _unsafe(f"{path} is a symlink: use the socket's own path")
    if not stat.S_ISSOCK(found.st_mode):
        raise _unsafe(f"{path} is not a socket: move it, or use another path")
    if found.st_uid != os.geteuid():
        raise _unsafe(f"{path} belongs to another user (uid {found.st_uid})")
    if not found.st_mode & stat.S_IWUSR:
        raise _unsafe(f"no permission to write to {path}")
    return found


def same_user(frame: zmq.Frame) -> bool:
    """Whether this user is at the other end of the frame's connection.

    libzmq tells us the peer's user only in some builds, and not on musl or macOS. Without that, the
    permissions decide alone: `check_path` has found that no other user could have put the socket
    there, and no other user may connect to a supervisor's.
    """
    try:
        peer = str(frame.get("Peer-Address"))  # host:uid:gid:pid
    except zmq.ZMQError:
        return True
    return peer.split(":")[1:2] in ([], [str(os.geteuid())])


def _check_folder(folder: str, found: os.stat_result) -> None:
    if not stat.S_ISDIR(found.st_mode):
        raise _unsafe(f"{folder} is not a folder")
    if found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise _unsafe(f"others can write to the folder {folder}: use a private one (mode 700)")
    if found.st_uid != os.geteuid():
        raise _unsafe(f"the folder {folder} belongs to another user (uid {found.st_uid})")


def _unsafe(cause: str) -> RemoorError:
    return RemoorError("unsafe_socket", cause)
