"""Describes an exception from agent code in one line, for a turn's error or a failed start."""

import asyncio
import os
import sysconfig
import traceback

MAX_DESCRIPTION = 4000
MAX_ROOT_CAUSES = 5
MAX_VISITED = 1000

# These steer the flow of control. An exception that was raised in answer to one is itself the root.
_NOT_CAUSES = (asyncio.CancelledError, GeneratorExit, StopIteration, StopAsyncIteration)
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


def describe(exc: BaseException) -> str:
    """Return the exception's type and message, and those of its root causes, as valid Unicode.

    Task groups and client libraries wrap an error in others that say little, such as "unhandled
    errors in a TaskGroup". The client sees no traceback, so this line has to name the cause.
    """
    roots = dict.fromkeys(_one(root) for root in _root_causes(exc) if root is not exc)
    outer, causes = _one(exc), list(roots)[:MAX_ROOT_CAUSES]
    if causes:
        share = MAX_DESCRIPTION // (len(causes) + 2)
        more = f"; and {len(roots) - len(causes)} more" if len(roots) > len(causes) else ""
        outer = f"{outer[:share]} (caused by {'; '.join(c[:share] for c in causes)}{more})"
    return valid_text(outer[:MAX_DESCRIPTION])


def describe_with_place(exc: BaseException) -> str:
    """Return `describe(exc)`, with the file and line that the agent's author should look at."""
    places = [
        (file, line)
        for each in (exc, _root_causes(exc)[0])
        for frame, line in traceback.walk_tb(each.__traceback__)
        # A function that was copied from the host's script knows its file only by this global.
        if (file := str(frame.f_globals.get("__file__", ""))) and not file.startswith(_OUR_FOLDER)
    ]
    installed = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")
    standard = sysconfig.get_path("stdlib")
    own = [place for place in places if not place[0].startswith((*installed, standard))]
    if places := own or [place for place in places if place[0].startswith(installed)]:
        file, line = places[-1]
        return valid_text(f"{describe(exc)}, at {file}:{line}")
    return describe(exc)


def valid_text(text: str) -> str:
    """Spell out lone surrogates, which cannot be encoded for the link."""
    return text.encode(errors="backslashreplace").decode()


def _root_causes(exc: BaseException) -> list[BaseException]:
    """Return the innermost exceptions, through groups and chains. There is at least one."""
    roots: list[BaseException] = []
    seen, stack = {id(exc)}, [exc]
    while stack and len(seen) < MAX_VISITED:
        current = stack.pop()
        inner = [each for each in _wrapped_by(current) if id(each) not in seen]
        if not inner and not (roots and _wrapped_by(current)):  # A chain may be a cycle.
            roots.append(current)
        seen.update(map(id, inner))
        stack += reversed(inner)
    return roots or stack[::-1][:MAX_VISITED]


def _wrapped_by(exc: BaseException) -> list[BaseException]:
    if isinstance(exc, BaseExceptionGroup):
        return list(exc.exceptions)
    cause = exc.__cause__ if exc.__suppress_context__ else exc.__context__
    return [] if cause is None or isinstance(cause, _NOT_CAUSES) else [cause]


def _one(exc: BaseException) -> str:
    try:
        text = str(exc)
    except Exception:
        text = ""
    return f"{type(exc).__name__}: {text}" if text else type(exc).__name__
