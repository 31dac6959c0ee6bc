"""When a schedule fires, worked out with no supervisor."""

import math
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from remoor.protocol.client import Timing
from remoor.protocol.timing import first_firing, next_firing
from tests.support.checks import raises

NEW_YORK = "America/New_York"


def firings(cron, start, count):
    timing = Timing(cron=cron, tz=NEW_YORK)
    times = [first_firing(timing, datetime.fromisoformat(start).timestamp())]
    while len(times) < count:
        times.append(next_firing(timing, times[-1], times[-1]))
    return [f"{datetime.fromtimestamp(time, ZoneInfo(NEW_YORK)):%d %H:%M %Z}" for time in times]


@pytest.mark.parametrize("cron", ["30 2 * * *", "*/15 2 * * *", "0 2,3 * * *"])
def test_a_local_time_that_is_skipped_fires_once_when_the_clocks_jump(cron):
    first, second = firings(cron, "2027-03-14T00:00-05:00", 2)
    assert (first, second[:5]) == ("14 03:00 EDT", "15 02")


def test_a_local_time_that_is_repeated_fires_once():
    before, second_pass = "2027-11-07T00:45-04:00", "2027-11-07T01:10-05:00"
    assert firings("30 1 * * *", before, 2) == ["07 01:30 EDT", "08 01:30 EST"]
    assert firings("30 * * * *", before, 2) == ["07 01:30 EDT", "07 02:30 EST"]
    assert firings("30 1 * * *", second_pass, 1) == ["08 01:30 EST"]


def test_a_late_firing_keeps_the_rhythm_and_an_early_one_is_not_repeated():
    assert next_firing(Timing(every=10), due=100, now=137) == 140
    assert next_firing(Timing(every=10), due=100, now=99.9999) == 110
    assert next_firing(Timing(cron="* * * * *"), due=120, now=119.9999) == 180
    assert next_firing(Timing(after=10), due=100, now=100) is None


@pytest.mark.parametrize(
    ("timing", "cause"),
    [
        (Timing(), "exactly one"),
        (Timing(after=0, cron="* * * * *"), "exactly one"),
        (Timing(every=0), "at least"),
        (Timing(after=math.inf), "100 years"),
        (Timing(at=math.nan), "100 years"),
        (Timing(at=1.8e12), "in seconds"),
        (Timing(cron="* * * * * *"), "five fields"),
        (Timing(cron="61 * * * *"), "bad minute"),
        (Timing(cron="0 0 30 2 *"), "bad day"),
        (Timing(cron="0 0 */31 * MON#3"), "matches no time"),
        (Timing(cron="* * * * *", tz="Mars/Olympus"), "no time zone"),
        (Timing(cron="* * * * *", tz="Europe"), "no time zone"),
        (Timing(cron="* * * * *", tz="../zone"), "no time zone"),
    ],
)
def test_a_bad_timing_is_refused_with_its_cause(timing, cause):
    with raises("invalid", match=cause):
        first_firing(timing, 1.8e9)
