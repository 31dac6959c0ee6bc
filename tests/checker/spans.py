"""Arithmetic on spans of time. A span is a pair `(start, end)`, and includes both."""

import math

ROUNDING = 2e-3
"""Timers may fire this much before their time."""


def overlaps(spans, since, until):
    return any(start <= until and since <= end for start, end in spans)


def gaps(spans, since, until):
    """The parts of `(since, until)` that no span covers."""
    for start, end in sorted(spans):
        if start > until:
            break
        if start > since:
            yield since, start
        since = max(since, end)
    if since < until:
        yield since, until


def covered(spans, since, until):
    """For how many seconds of `(since, until)` some span is in force."""
    return until - since - sum(end - start for start, end in gaps(spans, since, until))


def without(spans, holes):
    return [
        part
        for start, end in spans
        for part in (gaps(holes, start, end) if overlaps(holes, start, end) else [(start, end)])
    ]


def joined(spans, within=0):
    """The same time as fewer spans. Those that are at most `within` apart become one."""
    result = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1] + within:
            result[-1] = (result[-1][0], max(result[-1][1], end))
        else:
            result.append((start, end))
    return result


def limit(seconds):
    """A limit of the policy as a number: None means never."""
    return math.inf if seconds is None else seconds
