"""Finding Chromium, and keeping it off the network."""

import shutil

NAMES = ("chromium", "chromium-browser", "google-chrome")
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
MISSING = "there is no chromium on PATH (on Debian: apt install chromium)"


def find_chromium():
    return next(filter(None, map(shutil.which, NAMES)), None)
