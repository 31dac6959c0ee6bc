"""A supervisor's counts for Prometheus. No label holds a tenant, a key or any user's text."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from remoor.web._backend import Health

# These labels are always present, at zero if need be. Prometheus would otherwise compute no rate
# for the first event of each.
STATES = ("idle", "running", "waiting", "reloading", "closing")
REASONS = ("grace", "ttl", "evicted", "retention")
STATUSES = ("completed", "failed", "cancelled", "timed_out", "interrupted")


class Metrics(Collector):
    """A Prometheus collector of a supervisor's counts. It is what `/metrics` serves.

    To serve them with your own: `prometheus_client.REGISTRY.register(Metrics(supervisor))`.
    """

    def __init__(self, supervisor: Health) -> None:
        self._supervisor = supervisor

    def describe(self) -> list[Metric]:
        """Return nothing, so that registering does not collect before the supervisor runs."""
        return []

    def collect(self) -> Iterator[Metric]:
        """Yield the present value of each metric."""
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
        dropped = stats.notifications_dropped
        yield counter("remoor_notifications_dropped", "Events that on_event never took.", dropped)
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
