"""Durations, sizes and counts as people write them. A ValueError says what is expected."""

import re
from collections.abc import Mapping
from fractions import Fraction

SECONDS: dict[str, int | Fraction] = {
    "d": 86400,
    "h": 3600,
    "m": 60,
    "s": 1,
    "ms": Fraction(1, 1000),
}
BYTES = {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10, "GB": 10**9, "MB": 10**6, "kB": 10**3, "B": 1}
MAX_CHARACTERS = 64

_TERM = re.compile(r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) ?([a-z]*) ?")


def parse_duration(text: str) -> float | None:
    amount = _parse(text, SECONDS, "a duration, such as 20, 500ms, 20s, 1h30m, 7d or never")
    return None if amount is None else float(amount)


def parse_size(text: str) -> int | None:
    units = {**BYTES, "G": 2**30, "M": 2**20, "K": 2**10}
    amount = _parse(text, units, "a size, such as 4096, 64KiB, 16MiB, 1GiB or never")
    return None if amount is None else int(amount)


def parse_count(text: str) -> int | None:
    wanted = "a whole number, or never"
    amount = _parse(text, {}, wanted)
    if amount is not None and amount.denominator != 1:
        raise ValueError(wanted)
    return None if amount is None else int(amount)


def parse_switch(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("true or false")
    return word in ("true", "yes", "on", "1")


def _parse(text: str, units: Mapping[str, int | Fraction], wanted: str) -> Fraction | None:
    text = text.strip().lower()
    if text in ("never", "none"):
        return None
    scales = {unit.lower(): scale for unit, scale in units.items()}
    terms = _TERM.findall(text) if len(text) <= MAX_CHARACTERS else []
    if len(terms) == 1:
        scales[""] = 1  # Alone, a number needs no unit. In "1h30" it does.
    if not terms or _TERM.sub("", text) or any(unit not in scales for _, unit in terms):
        raise ValueError(wanted)
    return sum((Fraction(number) * scales[unit] for number, unit in terms), Fraction())


def show_duration(seconds: float | None) -> str:
    """A duration in its two largest units, as in 1h30m."""
    if seconds is None:
        return "never"
    rest = round(max(seconds, 0))
    parts: list[str] = []
    for unit in "dhms":
        count, rest = divmod(rest, int(SECONDS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def show_size(size: int | None) -> str:
    if size is None:
        return "never"
    return next(f"{size // scale}{unit}" for unit, scale in BYTES.items() if size % scale == 0)
