"""Every system, scenario and target. Code is named, not imported: a trial loads only its own."""

from typing import Literal, NamedTuple


class System(NamedTuple):
    start: str
    about: str
    needs: Literal["ray", "postgres"] | None = None


SYSTEMS = {
    "remoor": System("remoor:plain", "worker processes, over ipc, no store"),
    "remoor-sqlite": System("remoor:sqlite", "the same with SQLite"),
    "remoor-ws": System("remoor:websocket", "no store, over a WebSocket"),
    "remoor-embedded": System("remoor:embedded", "workers=0, in the client's process"),
    "remoor-direct": System("remoor:direct", "PostgreSQL, at the holding node", "postgres"),
    "remoor-forwarded": System("remoor:forwarded", "PostgreSQL, through another node", "postgres"),
    "relay": System("relay:start", "a bare batched ZeroMQ relay, through the same two hops"),
    "websockets": System("websockets:start", "an asyncio server with the agent in it"),
    "socketio": System("socketio:start", "python-socketio on aiohttp, with the agent in it"),
    "threads": System("threads:start", "a thread-and-lock gateway, a timer thread per orphan"),
    "ray": System("ray:start", "a streaming async actor", "ray"),
    "cold-python": System("", "a new interpreter that does a worker's imports, and exits"),
}


class Target(NamedTuple):
    """A bound on a figure of `system` or, with a `peer`, on its ratio to the peer's figure."""

    figure: str
    relation: Literal["at least", "above", "at most", "below"]
    bound: float
    peer: str | None = None
    system: str = "remoor"


class Scenario(NamedTuple):
    """`shows` gives the unit of each figure that goes in the table; the JSON may have more."""

    run: str
    about: str
    systems: tuple[str, ...]
    shows: dict[str, str]
    targets: tuple[Target, ...] = ()
    repeats: int = 3


_THROUGHPUT = {"events_per_s": "events/s", "cpu_us_per_event": "µs CPU/event"}
_DELAY = {"p50_ms": "ms p50", "p99_ms": "ms p99"}
_GROWTH = {"growth_mib": "MiB peak growth", "of_allowance": "of the allowance"}
_STEPS = ("open", "resume", "close", "reap")

SCENARIOS = {
    "stream": Scenario(
        "streaming:stream",
        "200 sessions of 500 small events, at once",
        (
            *("remoor", "remoor-sqlite", "remoor-ws"),
            *("relay", "websockets", "socketio", "threads", "ray"),
        ),
        _THROUGHPUT,
        (
            Target("events_per_s", "at least", 5, "websockets"),
            Target("events_per_s", "at least", 10, "socketio"),
            Target("events_per_s", "at least", 50, "ray"),
            Target("events_per_s", "at least", 0.7, "relay"),
            Target("events_per_s", "at least", 0.5, "remoor", system="remoor-sqlite"),
            Target("events_per_s", "above", 1, "websockets", system="remoor-ws"),
        ),
    ),
    "single": Scenario(
        "streaming:single",
        "one session streaming",
        ("remoor", "relay", "websockets"),
        _THROUGHPUT,
        (Target("events_per_s", "above", 1, "websockets"),),
    ),
    "turn": Scenario(
        "streaming:turn",
        "a one-event turn",
        ("remoor", "remoor-embedded", "relay", "websockets", "socketio", "threads", "ray"),
        {"p50_us": "µs p50", "p99_us": "µs p99"},
        (
            Target("p50_us", "at most", 1.5, "relay"),
            Target("p50_us", "below", 1, "websockets", system="remoor-embedded"),
        ),
        repeats=5,
    ),
    "paced": Scenario(
        "streaming:paced",
        "1,000 connections, each with a session at 20 events/s",
        ("remoor", "relay", "websockets"),
        {"cpu_us_per_event": "µs CPU/event", **_DELAY},
        (Target("cpu_us_per_event", "below", 1, "websockets"),),
    ),
    "idle": Scenario(
        "scale:idle",
        "100,000 idle sessions",
        ("remoor", "threads"),
        {
            "kib_each": "KiB each",
            "orphan_kib_each": "KiB each as orphans",
            "new_threads": "new threads",
            "idle_cpu_percent": "% CPU",
        },
        (
            Target("kib_each", "at most", 4),
            Target("new_threads", "at most", 0),
            Target("idle_cpu_percent", "below", 1),
        ),
        repeats=1,
    ),
    "lifecycle": Scenario(
        "scale:lifecycle",
        "cost per session at 100,000, against that at 1,000",
        ("remoor",),
        {f"{step}_growth": f"times, to {step}" for step in _STEPS},
        tuple(Target(f"{step}_growth", "at most", 1.5) for step in _STEPS),
        repeats=1,
    ),
    "reconnect": Scenario(
        "scale:reconnect",
        "a connection with 10,000 sessions drops and returns",
        ("remoor",),
        {"resume_ms": "ms", "growth": "times the time per session at 1,000"},
        (Target("growth", "at most", 1.5),),
    ),
    "cancel": Scenario(
        "timing:cancel",
        "cancel during a flood",
        ("remoor",),
        _DELAY,
        (Target("p99_ms", "at most", 50),),
    ),
    "reap": Scenario(
        "timing:reap",
        "a reap's lateness",
        ("remoor",),
        _DELAY,
        (Target("p99_ms", "at most", 50),),
    ),
    "large": Scenario(
        "memory:large",
        "1 MiB events",
        ("remoor", "websockets"),
        {"mib_per_s": "MiB/s", **_GROWTH},
        (Target("of_allowance", "at most", 1),),
    ),
    "stopped": Scenario(
        "memory:stopped",
        "readers that have stopped",
        ("remoor",),
        _GROWTH,
        (Target("of_allowance", "at most", 1),),
    ),
    "first-turn": Scenario(
        "timing:first_turn",
        'a new session\'s first turn, with workers="per-session"',
        ("remoor", "cold-python"),
        {"p50_ms": "ms p50", "back_to_back_ms": "ms back to back"},
        (Target("p50_ms", "at most", 0.1, "cold-python"),),
    ),
    "handoff": Scenario(
        "continuity:handoff",
        "a planned handoff, mid-stream",
        ("remoor-sqlite",),
        {"pause_ms": "ms pause"},
        (Target("pause_ms", "below", 1000, system="remoor-sqlite"),),
    ),
    "forward": Scenario(
        "streaming:stream",
        "the stream scenario on two nodes that share PostgreSQL",
        ("remoor-direct", "remoor-forwarded"),
        _THROUGHPUT,
    ),
    "failover": Scenario(
        "continuity:failover",
        "one of three nodes is killed",
        ("remoor-forwarded",),
        {"failover_s": "s"},
        (Target("failover_s", "at most", 10, system="remoor-forwarded"),),
        repeats=1,
    ),
}
