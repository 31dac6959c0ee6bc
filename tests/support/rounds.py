"""Plays a round of kills in a folder of its own, which is kept if the round fails."""

import shutil
import tempfile
import traceback
from pathlib import Path


async def play_in_a_folder(prefix, history, play):
    """Return what went wrong. `await play(folder)` gives the round's problems."""
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir="/tmp"))
    try:
        problems = (await play(folder))[:10]
    except Exception:
        problems = [traceback.format_exc()]
    if not problems:
        shutil.rmtree(folder)
        return []
    (folder / "history.txt").write_text(str(history))
    return [*problems, f"its history, logs and store are in {folder}"]
