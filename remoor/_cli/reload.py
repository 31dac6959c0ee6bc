"""`remoor serve --reload`: start new workers whenever the Python source changes."""

import asyncio
import importlib.util
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path

from remoor._home import current_folder
from remoor._log import log
from remoor.protocol.errors import RemoorError, missing_extra

try:
    import watchfiles
except ImportError:
    raise missing_extra("--reload", "reload") from None

MAX_DEBOUNCE_MS = 400
"""Changes that follow each other closely make one reload, but delay it for no longer than this."""
MAX_LOGGED_FILES = 5


def source_folders(names: Iterable[str]) -> list[Path]:
    """Return the current folder, and any other that holds the package of a "package.module:name".

    Nothing is imported, because the agent's code must run only in the workers.
    """
    here = Path(current_folder())
    folders = set()
    for name in names:
        package = name.partition(":")[0].partition(".")[0]
        if not package.isidentifier() or not (spec := importlib.util.find_spec(package)):
            continue  # The workers will report what is wrong with the name.
        if spec.submodule_search_locations:
            folders |= {Path(folder).resolve() for folder in spec.submodule_search_locations}
        elif spec.origin and spec.has_location:
            folders.add(Path(spec.origin).resolve().parent)
    return [here, *sorted(f for f in folders if f.is_dir() and not f.is_relative_to(here))]


async def watch(folders: list[Path], replace_workers: Callable[[], Awaitable[None]]) -> None:
    """Call `replace_workers` after each change to a Python file in `folders`, until cancelled.

    A new change cancels a call that is under way, so that saving again recovers from an import
    that hangs.
    """
    log.info("watching the source", folders=[str(folder) for folder in folders])
    reloading = None
    try:
        async for changes in watchfiles.awatch(
            *folders,
            watch_filter=watchfiles.PythonFilter(),
            debounce=MAX_DEBOUNCE_MS,
            ignore_permission_denied=True,
        ):
            if reloading:
                reloading.cancel()
            files = sorted({file for _, file in changes})
            _remove_bytecode(files)
            reloading = asyncio.create_task(_reload(files, replace_workers))
    except (OSError, RuntimeError) as exc:
        log.error("the source cannot be watched, so --reload is off", reason=str(exc))
    finally:
        if reloading:
            reloading.cancel()


async def _reload(files: list[str], replace_workers: Callable[[], Awaitable[None]]) -> None:
    log.info("source changed", files=files[:MAX_LOGGED_FILES])
    try:
        await replace_workers()
    except (RemoorError, OSError) as exc:
        log.error("reload failed, so the old workers go on until the next save", reason=str(exc))
    else:
        log.info("reloaded")


def _remove_bytecode(files: list[str]) -> None:
    """Python trusts cached bytecode if the source has the same size and the same time in whole
    seconds. After two quick saves, new workers could therefore run the first of them."""
    for file in files:
        with suppress(OSError):
            os.unlink(importlib.util.cache_from_source(file))
