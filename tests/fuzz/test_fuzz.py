"""A seeded slice of the fuzzer, and proof that it would notice."""

import subprocess
import sys

import pytest

from remoor.actors.session.parts import settings
from remoor.protocol import cursor
from remoor.protocol.client import FROM_CLIENT
from tests.fuzz import parsers
from tests.fuzz.run import BATCH, SHARES, Batch, run
from tests.mutants.mutant import ROOT
from tests.support.checks import raises


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_every_target_takes_some_of_a_batch_and_refuses_the_rest():
    done = python("-m", "tests.fuzz", "--inputs", str(100 * len(SHARES)), "--seed", "1")
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [line.rsplit(maxsplit=3) for line in done.stdout.splitlines()[1:-1]]
    assert [target for target, _, refused, _ in rows if 0 < int(refused) < 100] == list(SHARES)


def test_an_error_that_is_not_the_documented_one_is_reported_with_its_input(monkeypatch):
    monkeypatch.setattr(cursor, "read", float)
    failure = run(Batch("cursors", 0, 10)).failure
    assert "ValueError" in failure and "the last inputs" in failure


def test_a_session_that_crashes_is_noticed(monkeypatch):
    monkeypatch.setattr(settings, "check_report", lambda fields: 1 / 0)
    # Only about every second batch has a report that gets as far as its handler.
    failures = (run(Batch("requests, no store", seed, BATCH)).failure for seed in range(20))
    assert "session crashed" in next(filter(None, failures), "")


@pytest.mark.parametrize(
    ("greed", "error"),
    [("bytes(2**31)", "MemoryError"), ("sum(1 for _ in count())", "TookTooLong")],
)
def test_a_parser_that_takes_too_much_is_stopped(greed, error):
    script = f"""if True:
        from itertools import count
        from remoor.protocol import cursor
        from tests.fuzz import run

        cursor.read, run.CPU_SECONDS = lambda text: {greed}, 0.1
        run.cap()
        print(run.run_capped(run.Batch("cursors", 0, 1)).failure)
    """
    assert error in python("-c", script).stdout


@pytest.mark.parametrize("shape", [b"%s", b"[%s]"])
def test_a_number_in_a_config_file_that_is_too_long_to_show_is_refused(shape):
    assert not parsers.config_file(b"max_queue = " + shape % (b"0x" + b"f" * 5000))


def test_a_frame_of_a_million_tiny_messages_is_refused_before_it_takes_memory():
    count = 2**20
    frame = b"\xdd" + count.to_bytes(4) + b"\x91\xa0" * count
    with raises("too_large"):
        FROM_CLIENT.decode(frame)
