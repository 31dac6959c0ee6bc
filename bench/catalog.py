"""Every system, scenario and target.

The tables name their code as text, so that a trial's process imports only what it measures.
"""

from typing import Literal, NamedTuple


class System(NamedTuple):
    start: str
    about: str
    needs: Literal["ray", "dbos", "postgres", "redis"] | None = None


FRAMEWORKS = ("pydantic-ai", "langgraph", "openai-agents")
SYSTEMS = {
    "remoor": System("remoor:plain", "worker processes, over ipc, no store"),
    "remoor-sqlite": System("remoor:sqlite", "the same with SQLite"),
    "remoor-one-session": System("", "with SQLite; the quiet tenant has only one lasting session"),
    "remoor-ws": System("remoor:websocket", "no store, over a WebSocket"),
    "remoor-websocket": System("", "with SQLite, over a WebSocket for each chat"),
    "remoor-ai-sdk": System("", "with SQLite and a durable agent, through the AI SDK route"),
    "remoor-embedded": System("remoor:embedded", "workers=0, in the client's process"),
    "remoor-direct": System("remoor:direct", "PostgreSQL, at the holding node", "postgres"),
    "remoor-forwarded": System("remoor:forwarded", "PostgreSQL, through another node", "postgres"),
    "starlette": System("", "plain server-sent events: no log, no resuming, no isolation"),
    "starlette-redis": System("", "the same with Redis Streams, to allow resuming", "redis"),
    "relay": System("relay:start", "a bare batched ZeroMQ relay, through the same two hops"),
    "websockets": System("websockets:start", "an asyncio server with the agent in it"),
    "socketio": System("socketio:start", "python-socketio on aiohttp, with the agent in it"),
    "threads": System("threads:start", "a thread-and-lock gateway, a timer thread per orphan"),
    "ray": System("ray:start", "a streaming async actor", "ray"),
    "dbos": System("", "DBOS on SQLite, in the client's process", "dbos"),
    **{name: System("", f"an agent of {name} in one worker, with SQLite") for name in FRAMEWORKS},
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
    """One benchmark. `run` names its function in `bench.scenarios`.

    `shows` gives the unit of each figure that goes in the table. The JSON may have more figures.
    """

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
_PAGES = {
    "key_all": "by key",
    "key_few": "by key, of a prefix with 50",
    "key_many": "by key, of a prefix with the rest",
    "recent_all": "by recency",
    "recent_few": "by recency, of a prefix with 50",
    "recent_many": "by recency, of a prefix with the rest",
    "turns": "the last 20 turns",
}
_INBOXES = {
    "all": "for a user who may answer all",
    "own": "for one who may answer 50",
    "few": "under a prefix with 50",
    "many": "under a prefix with the rest",
}

_QUIET = ("remoor-sqlite", "remoor-one-session")
_NOISE = {
    "large-configs": "lists 100 sessions that have a 1 MiB config each",
    "large-config": "runs empty turns in a session with a 1 MiB config",
    "long-history": "adds 1 KiB a turn to 1 MiB of history in its state",
    "many-listings": "asks for 200 listings of 1,000 sessions at once",
    "long-listing": "lists 100,000 sessions",
    "long-log": "closes a session with a log of 256 MiB",
    "opens": "opens 20,000 sessions at once",
    "kept-sessions": "keeps max_sessions full of idle sessions",
    "small-lists": "posts 15 MB of small lists",
    "stalled-streams": "sends 8 MiB outputs to 40 event streams that do not read",
    "crowds": "has 2,000 requests wait on one session, and 4,000 readers leave it",
}

_CHAT_TARGETS = {
    50: (),
    200: (
        Target("cpu_us_per_token", "at most", 1.5, "starlette", system="remoor-sqlite"),
        Target("cpu_us_per_token", "at most", 1 / 3, "starlette-redis", system="remoor-sqlite"),
        Target("p99_ms", "at most", 1, "starlette-redis", system="remoor-sqlite"),
        Target("cpu_us_per_token", "at most", 1.3, "remoor-sqlite", system="remoor-ai-sdk"),
    ),
    600: (
        Target("tokens_per_s", "at least", 0.95, "starlette", system="remoor-sqlite"),
        Target("p99_ms", "at most", 50, system="remoor-sqlite"),
    ),
}

SCENARIOS = {
    **{
        f"chat-{count}": Scenario(
            "chat:chats",
            f"{count} chats, each streaming 30 tokens a second to its own connection",
            (
                *("remoor-sqlite", "remoor", "remoor-websocket", "remoor-ai-sdk"),
                *("starlette", "starlette-redis"),
            ),
            {
                "cpu_us_per_token": "µs server CPU/token",
                "tokens_per_s": "tokens/s",
                **_DELAY,
                "written_per_token": "B written/token",
            },
            targets,
        )
        for count, targets in _CHAT_TARGETS.items()
    },
    "stream": Scenario(
        "streaming:stream",
        "200 sessions of 500 small events, at once",
        (
            *("remoor", "remoor-sqlite", "remoor-ws"),
            *("relay", "websockets", "socketio", "threads", "ray"),
        ),
        _THROUGHPUT,
        (
            Target("events_per_s", "at least", 4, "websockets"),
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
            Target("kib_each", "at most", 5),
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
    **{
        f"quiet-{load}": Scenario(
            "fairness:quiet",
            f"a quiet tenant's turns, while another {what}",
            _QUIET,
            {**_DELAY, "max_ms": "ms at worst"},
            tuple(Target("p99_ms", "at most", 100, system=system) for system in _QUIET),
        )
        for load, what in _NOISE.items()
    },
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
    "pages": Scenario(
        "store:pages",
        "a page of 50 at 100,000 stored sessions against 1,000; 20 turns at 10,000 against 100",
        ("remoor-sqlite",),
        {
            "key_all_ms": "ms a page",
            **{f"{name}_growth": f"times, {words}" for name, words in _PAGES.items()},
        },
        tuple(Target(f"{name}_growth", "at most", 1.5, system="remoor-sqlite") for name in _PAGES),
        repeats=1,
    ),
    "inbox": Scenario(
        "inbox:first_page",
        "the inbox's first page of 50, at 100,000 open questions against 1,000",
        ("remoor-sqlite",),
        {
            "all_ms": "ms a page",
            **{f"{name}_growth": f"times, {words}" for name, words in _INBOXES.items()},
        },
        tuple(
            Target(f"{name}_growth", "at most", 1.5, system="remoor-sqlite") for name in _INBOXES
        ),
        repeats=1,
    ),
    "history": Scenario(
        "store:history",
        "a turn adds 1 KiB to 1 MiB of state, with a 1 MiB config",
        ("remoor-sqlite",),
        {"kib_per_turn": "KiB written/turn", "ms_per_turn": "ms/turn"},
        (Target("kib_per_turn", "at most", 128, system="remoor-sqlite"),),
    ),
    "tokens": Scenario(
        "store:tokens",
        "200 sessions at 30 small outputs/s, for a minute",
        ("remoor-sqlite",),
        {"bytes_per_output": "B written/output", **_DELAY},
        (Target("bytes_per_output", "at most", 600, system="remoor-sqlite"),),
        repeats=1,
    ),
    "migration": Scenario(
        "store:migration",
        "migrating a format 1 store with 100,000 sessions and 1 GiB of log",
        ("remoor-sqlite",),
        {
            "migration_s": "s",
            "growth": "times the time per session at 10,000",
            "peak_mib": "MiB peak",
            "peak_growth": "times the peak at 10,000",
        },
        tuple(Target(f, "at most", 1.5, system="remoor-sqlite") for f in ("growth", "peak_growth")),
        repeats=1,
    ),
    "steps": Scenario(
        "durable:steps",
        "trivial durable steps, with every commit synced",
        ("remoor-sqlite", "dbos"),
        {"one_per_s": "steps/s in one turn", "twenty_per_s": "steps/s in 20 turns"},
        (
            Target("one_per_s", "at least", 1.5, "dbos", system="remoor-sqlite"),
            Target("twenty_per_s", "at least", 10, "dbos", system="remoor-sqlite"),
        ),
    ),
    **{
        f"stored-{what}": Scenario(
            f"durable:stored_{what}",
            f"a supervisor with 100,000 {words} in its store, against an empty one",
            ("remoor-sqlite",),
            {
                "more_processes": "more processes",
                "more_mib": "MiB more",
                "start_growth": "times the start-up",
            },
            (
                Target("more_processes", "at most", 0, system="remoor-sqlite"),
                Target("more_mib", "at most", 20, system="remoor-sqlite"),
                Target("start_growth", "at most", 1.5, system="remoor-sqlite"),
            ),
            repeats=1,
        )
        for what, words in {"turns": "waiting turns", "schedules": "schedules"}.items()
    },
    "resume": Scenario(
        "durable:resume",
        "from an answer to the first new output of a suspended turn with 100 records",
        ("remoor-sqlite",),
        {"p50_ms": "ms p50", "of_first_turn": "times a new session's first turn"},
        (Target("of_first_turn", "at most", 5, system="remoor-sqlite"),),
    ),
    "due": Scenario(
        "durable:due",
        "10,000 stored sessions' schedules are due in one second",
        ("remoor-sqlite",),
        {
            "last_s": "s to the last",
            "p99_ms": "ms p99 for another session",
            "max_ms": "ms at worst",
        },
        (
            Target("last_s", "at most", 30, system="remoor-sqlite"),
            Target("max_ms", "at most", 100, system="remoor-sqlite"),
        ),
    ),
    "frameworks": Scenario(
        "frameworks:conversation",
        "turn 200 of a conversation against turn 10, each with a tool call",
        FRAMEWORKS,
        {
            "bytes_growth": "times the bytes written",
            "more_cpu_ms": "ms more CPU in remoor",
            "framework_more_cpu_ms": "ms more in the framework",
        },
        tuple(
            Target(figure, "at most", bound, system=name)
            for name in FRAMEWORKS
            for figure, bound in {"bytes_growth": 2, "more_cpu_ms": 10}.items()
        ),
        repeats=1,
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
