"""What goes into a trial, and the JSON that comes out of a run."""

import statistics

import msgspec

from bench.meter import Process, Usage


class Order(msgspec.Struct):
    scenario: str
    system: str
    scale: float
    workers: int
    postgres: str | None


class Sample(msgspec.Struct):
    """What one trial measured."""

    figures: dict[str, float]
    processes: list[Process]


def sample(usage: Usage, **figures: float) -> Sample:
    """A scenario's own figures, and those that every scenario has."""
    memory = sum(process.pss_mib for process in usage.processes)
    common = {"seconds": usage.seconds, "cpu_s": usage.cpu_s, "memory_mib": memory}
    return Sample(figures | common, usage.processes)


class Spread(msgspec.Struct):
    median: float
    low: float
    high: float


class Result(msgspec.Struct):
    """One system in one scenario. After a failure it has no summary, whatever else went well."""

    summary: dict[str, Spread] = {}
    samples: list[Sample] = []
    skipped: str | None = None
    failed: str | None = None

    def add(self, new: Sample) -> None:
        self.samples.append(new)
        for name in new.figures:
            values = [each.figures[name] for each in self.samples]
            self.summary[name] = Spread(statistics.median(values), min(values), max(values))

    def fail(self, why: str) -> None:
        self.failed = why
        self.summary = {}


class Run(msgspec.Struct):
    """`scenarios` holds the results by scenario, then by system."""

    command: str
    date: str
    hardware: str
    software: str
    scale: float
    scenarios: dict[str, dict[str, Result]] = {}
