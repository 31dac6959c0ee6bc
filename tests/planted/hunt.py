"""Runs the simulator on one planted bug, and says whether it was found."""

import builtins
import faulthandler
from typing import NamedTuple

from tests.mutants.source_copy import Crashed
from tests.planted.durable_bugs import DURABLE_BUGS
from tests.planted.marking import MARK, marked

HISTORY_SECONDS = 120
"""A history that takes longer than this is taken to hang, and is an error."""
MISFITS = ("NameError", "AttributeError", "TypeError")
"""A bug raises one of these if something that it uses was renamed. That is not the planted bug."""
MAX_VOID = 10
"""How many histories may fail without the bug too, before the search is given up."""


class Search(NamedTuple):
    seed: int | None
    """The first seed whose history failed."""
    violations: list[str]
    reached: int
    """In how many histories the bug's code ran."""


def hunt(copy, bug, seeds):
    """Return "caught", "MISSED" or "ERROR", and the details."""
    try:
        return _hunt(copy, bug, seeds)
    except (LookupError, FileNotFoundError, SyntaxError) as error:
        return "ERROR", f"it no longer applies: {error}"
    except Crashed as crash:
        return "ERROR", f"the simulator crashed or hung:\n{crash}"


def _hunt(copy, bug, seeds):
    """A history that fails without the bug too proves nothing, so the search goes on after it."""
    remaining, reached, void, durable = seeds, 0, [], bug in DURABLE_BUGS
    while len(void) <= MAX_VOID:
        with copy.edited(bug.path, lambda source: marked(source, bug.apply(source))):
            found = Search(*copy.run(_search, remaining, durable))
        reached += found.reached
        if found.seed is None and not reached:
            return "ERROR", "its code never ran"
        if found.seed is None:
            return "MISSED", f"its code ran in {reached:,} of {len(seeds):,} histories"
        if found.reached and not Search(*copy.run(_search, [found.seed], durable)).violations:
            detail = f"seed {found.seed}, {'; '.join(found.violations)}"
            if any(name in detail for name in MISFITS):
                return "ERROR", f"it no longer fits the code around it: {detail}"
            return "caught", detail
        void.append(found.seed)
        remaining = range(found.seed + 1, seeds.stop)
    return "ERROR", f"too many seeds fail without the bug: {void}"


def _search(seeds, durable):
    """This runs in a fork, so these imports are those of the copy."""
    reached, seed = set(), None
    setattr(builtins, MARK, lambda: reached.add(seed))
    from tests.resumption import simulated
    from tests.simulation import probes
    from tests.simulation.run import simulate
    from tests.simulation.scenario import draw

    with probes.installed():
        for seed in seeds:
            faulthandler.dump_traceback_later(HISTORY_SECONDS, exit=True)
            run = simulated.simulate(seed) if durable else simulate(draw(seed))
            if violations := run.violations:
                checks = dict.fromkeys(f"{v.promise} ({v.check})" for v in violations)
                return seed, list(checks), len(reached)
    return None, [], len(reached)
