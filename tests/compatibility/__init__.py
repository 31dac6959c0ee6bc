"""Checks this checkout against the released commit: see docs/reference/compatibility.md.

They install the release, so plain `pytest` leaves them out. Run `python -m tests.compatibility`.
The files in `programs/` are run by both versions, so they use only the released interface.
"""
