"""A supervisor's counts for Prometheus. No label holds a tenant, a key or any user's text."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from remoor import Supervisor

# A series that starts at zero has a rate from its first event on.
STATES = ("idle", "running", "reloading", "closing")
REASONS = ("grace", "ttl", "evicted", "retention")
STATUSES = ("completed", "failed", "cancelled", "timed_out", "interrupted")


class Metrics(Collector):
    """What `/metrics` serves. A host can also register it in a registry of its own."""

    def __init__(self, supervisor: "Supervisor") -> None:
        self._supervisor = supervisor

    def describe(self) -> list[Metric]:
        return []  # Or registering would collect, perhaps before the supervisor runs.

    def collect(self) -> Iterator[Metric]:
        stats = self._supervisor.stats()
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        sessions = gauge("remoor_sessions", "Sessions in memory.", labels=["state"])
        reaps = counter("remoor_reaps", "Sessions reaped.", labels=["reason"])
        turns = counter("remoor_turns", "Turns ended.", labels=["status"])
        yield _fill(sessions, STATES, stats.sessions)
        yield _fill(reaps, REASONS, stats.reaps)
        yield _fill(turns, STATUSES, stats.turns)
        yield counter("remoor_agent_restarts", "Agents restarted.", stats.agent_restarts)
        yield counter("remoor_worker_restarts", "Workers replaced.", stats.worker_restarts)
        yield gauge("remoor_connections", "Connected clients.", stats.connections)
        yield gauge("remoor_queued_turns", "Turns waiting to run.", stats.queued_turns)
        yield gauge("remoor_mailbox_depth", "Messages waiting for actors.", stats.mailbox_depth)
        yield gauge("remoor_loop_delay_seconds", "How late the event loop is.", stats.loop_delay)
        yield gauge("remoor_ready", "1 while new work is accepted.", self._supervisor.ready)
        yield SummaryMetricFamily(
            "remoor_queue_delay_seconds",
            "Time from a submit to the start of its turn.",
            stats.turns_started,
            stats.queue_seconds,
        )


def _fill(
    family: GaugeMetricFamily | CounterMetricFamily,
    known: tuple[str, ...],
    counts: Mapping[str, int],
) -> Metric:
    for label, count in {**dict.fromkeys(known, 0), **counts}.items():
        family.add_metric([label], count)
    return family
