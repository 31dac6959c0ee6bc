"""Cuts a state into chunks, and uses the chunks of the previous state again wherever it can.

The state is taken as plain bytes, so its shape does not matter. The old chunks are gone through in
order. Usually each one is found right after the last, which costs one comparison. If it is not,
then something was inserted before it, or it was itself changed or removed. So it is looked for
further on, and is dropped if it is not there either.
"""

from collections.abc import Iterator, Sequence

from remoor.protocol.policy import KIB, MIB

MAX_CHUNK = 4000
"""A chunk this large just fits in one of SQLite's pages."""
MIN_CHUNK = MAX_CHUNK // 2
"""Only the last chunk may be smaller. Otherwise small changes would leave many small chunks."""
REACH = 8 * KIB


def cut(data: bytes, old_chunks: Sequence[memoryview]) -> Iterator[int | bytes]:
    """Yield the chunks of `data` in order: each is an index into `old_chunks`, or is new bytes."""
    done = misses = 0
    search_budget = MIB + 2 * len(data)  # If all has changed, searching on would be a waste.
    for index, chunk in enumerate(old_chunks):
        if len(chunk) < MIN_CHUNK:
            continue
        found = done
        if not data.startswith(chunk, done):
            # Every second search reaches twice as far, every fourth four times, and so on. That
            # gets past a long insertion soon, and keeps a long deletion from taking quadratic time.
            misses += 1
            reach = REACH * (misses & -misses)
            found = data.find(chunk, done + MIN_CHUNK, done + reach + len(chunk))
            if found < 0:
                search_budget -= reach
                if search_budget < 0:
                    break
                continue
        yield from _evenly(data, done, found)
        yield index
        done, misses = found + len(chunk), 0
    yield from _evenly(data, done, len(data))


def _evenly(data: bytes, start: int, end: int) -> Iterator[bytes]:
    count = -((start - end) // MAX_CHUNK)
    for n in range(count):
        yield data[start + (end - start) * n // count : start + (end - start) * (n + 1) // count]
