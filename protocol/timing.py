"""Works out when a schedule fires. All times here are Unix times."""

import math
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from remoor.protocol.client import Timing
from remoor.protocol.errors import RemoorError

MIN_EVERY_SECONDS = 0.01
MAX_AHEAD_SECONDS = 100 * 365 * 86400
"""This also catches a time that is given in milliseconds."""


def first_firing(timing: Timing, now: float) -> float:
    """When a schedule that is made `now` fires first. Raises `invalid` if it never could."""
    ways = (timing.after, timing.at, timing.every, timing.cron)
    if sum(way is not None for way in ways) != 1:
        raise RemoorError("invalid", "give exactly one of after, at, every and cron")
    zone = _zone(timing.tz)
    if timing.cron is not None:
        return _next_match(timing.cron, zone, now)
    if timing.every is not None and timing.every < MIN_EVERY_SECONDS:
        raise RemoorError("invalid", f"every must be at least {MIN_EVERY_SECONDS} seconds")
    first = now + (timing.after or timing.every or 0) if timing.at is None else timing.at
    if not math.isfinite(first) or first > now + MAX_AHEAD_SECONDS:
        raise RemoorError("invalid", "a schedule must fire within 100 years; times are in seconds")
    return max(first, now)


def next_firing(timing: Timing, due: float, now: float) -> float | None:
    """When a schedule fires next, if the firing that was `due` takes place `now`.

    The firings between those two times are left out. Returns None if it fires only once.
    """
    now = max(now, due)
    if timing.every is not None:
        return due + ((now - due) // timing.every + 1) * timing.every
    if timing.cron is not None:
        return _next_match(timing.cron, _zone(timing.tz), now)
    return None


def _next_match(cron: str, zone: ZoneInfo, after: float) -> float:
    """Search in local time with no zone attached, so that each local time is met exactly once."""
    if len(cron.split()) != 5:
        why = f"cron {cron!r} must have five fields: minute, hour, day, month and weekday"
        raise RemoorError("invalid", why)
    try:
        for local in CronSim(cron, _local_time(after, zone)):
            if (unix := _first_reached(local, zone)) > after:
                return unix
    except (CronSimError, ValueError) as exc:
        raise RemoorError("invalid", f"cron {cron!r} is not valid: {str(exc).lower()}") from None
    raise RemoorError("invalid", f"cron {cron!r} matches no time in the next 50 years")


def _first_reached(local: datetime, zone: ZoneInfo) -> float:
    """When the zone's clocks first show a local time or, if they skip it, when they jump."""
    while _local_time(unix := local.replace(tzinfo=zone, fold=0).timestamp(), zone) != local:
        local += timedelta(minutes=1)
    return unix


def _local_time(unix: float, zone: ZoneInfo) -> datetime:
    return datetime.fromtimestamp(unix, UTC).astimezone(zone).replace(tzinfo=None)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        why = f"there is no time zone {name!r}; give a name such as 'Europe/Berlin'"
        raise RemoorError("invalid", why) from None
