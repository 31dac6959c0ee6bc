"""Cutting a failing scenario down to the least that still fails in the same way."""

from tests.simulation.run import simulate

MAX_ATTEMPTS = 1500


def shrink(run):
    wanted, attempts = run.violations[0][:2], 0
    while True:
        for scenario in _simpler(run.scenario):
            if (attempts := attempts + 1) > MAX_ATTEMPTS:
                return run
            smaller = simulate(scenario)
            if wanted in (violation[:2] for violation in smaller.violations):
                run = smaller
                break
        else:
            return run


def _simpler(scenario):
    for field, plainest in (("latency", 0), ("shuffled", False), ("workers", 1)):
        if getattr(scenario, field) != plainest:
            yield scenario._replace(**{field: plainest})
    if scenario.storage == "shared":
        yield scenario._replace(storage="file")
    for faults in _shorter(scenario.faults):
        yield scenario._replace(faults=faults)
    steps = scenario.steps
    for fewer in _shorter(steps):
        yield scenario._replace(steps=fewer)
    for limits in _shorter(list(scenario.limits.items())):
        yield scenario._replace(limits=dict(limits))
    for place, step in enumerate(steps):
        for how in _plainer(step.how):
            yield scenario._replace(
                steps=[*steps[:place], step._replace(how=how), *steps[place + 1 :]]
            )


def _shorter(items):
    size = len(items)
    while size:
        for start in range(0, len(items), size):
            yield items[:start] + items[start + size :]
        size //= 2


def _plainer(how):
    for script in _shorter(how.get("script", [])):
        yield how | {"script": script}
    if how.get("manner"):
        yield how | {"manner": {}}
    for option in ("watch", "takeover", "on_disconnect", "role", "timeout"):
        if option in how:
            yield {name: value for name, value in how.items() if name != option}
