"""Turns for `Scripted` that several tests send. Workers import this, so no pytest here."""

import asyncio


async def tally(turn):
    """Counts the session's turns in its state."""
    state = turn.session.state
    state["turns"] = state.get("turns", 0) + 1
    return state["turns"]


def halves(gate, journal=None):
    """Emits 0 to 9, waits at the gate, and emits 10 to 19. Each run is noted in the journal."""

    async def run(turn):
        if journal:
            journal.write(turn.id)
        for number in range(20):
            if number == 10:
                await gate.wait()
            await turn.emit(number)
        return "done"

    return run


def flood(count, size=1000):
    """Emits `[number, padding]`, and lets the loop run after each."""

    async def run(turn):
        for number in range(count):
            await turn.emit([number, bytes(size)])
            await asyncio.sleep(0)
        return count

    return run
