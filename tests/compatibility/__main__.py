"""`python -m tests.compatibility [upgrade | contract] [PYTEST OPTIONS]`. By default, both parts."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.compatibility import release

PRIVATE_NAMES = {
    "tests/contract/test_access.py": ("._stamp", "._name_version"),
    "tests/contract/conftest.py": ("._tenure.", "._server."),
}
"""Two lines of the released tests read private names that have changed. Nothing else is edited."""


def upgrade(options):
    """The release's stores, clients, servers and workers, with this checkout."""
    release.python()
    return _pytest(release.ROOT, "tests/compatibility", *options)


def contract(options):
    """The release's own `tests/contract`, run against this checkout."""
    with tempfile.TemporaryDirectory(prefix="remoor-contract-") as folder:
        release.export(folder, "tests", "pyproject.toml")
        for name, (old, new) in PRIVATE_NAMES.items():
            file = Path(folder, name)
            before, after = file.read_text().split(old)
            file.write_text(before + new + after)
        _require_this_checkout(folder)
        return _pytest(folder, "tests/contract", *options)


def _require_this_checkout(folder):
    """If some other copy of remoor were installed, the tests would pass and prove nothing."""
    code = "import remoor; print(remoor.__file__, end='')"
    found = subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True)
    if Path(found).resolve() != (release.ROOT / "remoor/__init__.py").resolve():
        raise SystemExit(f"This Python imports {found}. Run `pip install -e '.[test]'` first.")


def _pytest(folder, *arguments):
    return subprocess.call([sys.executable, "-m", "pytest", *arguments], cwd=folder)


def main(arguments):
    parts = {"upgrade": upgrade, "contract": contract}
    if arguments and arguments[0] in parts:
        return parts[arguments[0]](arguments[1:])
    failed = [name for name, part in parts.items() if part(arguments)]
    return f"Not compatible with the release: {' and '.join(failed)} failed." if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
