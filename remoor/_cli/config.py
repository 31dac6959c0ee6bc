"""The settings of `remoor serve`.

Each is declared once, and can be given as a TOML key, a variable or a flag. A flag overrides a
variable, which overrides the file. Every field of `Policy` is a setting.
"""

import codecs
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import click

from remoor._cli import units
from remoor.protocol.client import DEFAULT_AGENT
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy

MAX_FILE_BYTES = 1024 * 1024
MAX_WORKERS = 1024
LOG_LEVELS = ("debug", "info", "warning", "error")


@dataclass(frozen=True)
class Setting:
    """One setting. `parse` takes its text, or raises a `ValueError` that says what is wanted."""

    name: str
    metavar: str
    doc: str
    parse: Callable[[str], Any] = str
    default: Any = None
    many: bool = False
    """Whether it is a list, given by repeating the flag."""
    secret: bool = False
    """Whether to keep its value out of the agents' environment and out of error messages."""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "REMOOR_" + self.name.upper()

    def read(self, given: object, source: str) -> Any:
        """Parse a value, or raise a `UsageError` that names `source`, where it came from."""
        if not self.many:
            return self._read_one(given, source)
        items = given if isinstance(given, list | tuple) else [given]
        return tuple(self._read_one(item, source) for item in items)

    def _read_one(self, given: object, source: str) -> Any:
        try:
            if not isinstance(given, str | int | float):
                raise ValueError("a single value")
            # `str` would write a small float with an exponent, which the parsers refuse.
            text = f"{Decimal(repr(given)):f}" if isinstance(given, float) else str(given)
            if not text or "\0" in text:
                raise ValueError(f"a {self.metavar}")
            return self.parse(text)
        except ValueError as wanted:
            found = "" if self.secret else f", not {given!r:.80}"
            raise click.UsageError(f"{source} must be {wanted}{found}") from None


def _parse_workers(text: str) -> int | Literal["per-session"]:
    if text == "per-session":
        return "per-session"
    if text.isdecimal() and len(text) < 9 and int(text) <= MAX_WORKERS:
        return int(text)
    raise ValueError(f"a number from 0 to {MAX_WORKERS}, or per-session")


def _parse_log_level(text: str) -> str:
    if text.lower() not in LOG_LEVELS:
        raise ValueError(f"one of {', '.join(LOG_LEVELS)}")
    return text.upper()


def _limit(field: dataclasses.Field[Any]) -> Setting:
    readers: dict[str, tuple[str, Callable[[str], Any], Callable[[Any], str]]] = {
        "seconds": ("DURATION", units.parse_duration, units.show_duration),
        "bytes": ("SIZE", units.parse_size, units.show_size),
        "count": ("N", units.parse_count, lambda count: "never" if count is None else str(count)),
        "switch": ("SWITCH", units.parse_switch, lambda on: "on" if on else "off"),
    }
    metavar, parse, show = readers[field.metadata["unit"]]
    doc = f"{field.metadata['doc']} Default: {show(field.default)}."
    return Setting(field.name, metavar, doc, parse, field.default)


LIMITS = tuple(_limit(field) for field in dataclasses.fields(Policy))
SETTINGS = (
    Setting(
        "agent",
        "AGENT",
        "The agent, as package.module:name, or several as NAME=package.module:name.",
        default=(),
        many=True,
    ),
    Setting(
        "lifespan",
        "MODULE:NAME",
        "A function that gives a context manager, which each worker is inside while it runs.",
    ),
    Setting(
        "on_event",
        "MODULE:NAME",
        "A function of (tenant, key, event), called for every ended turn and every question.",
    ),
    Setting("acp", "COMMAND", "Host this Agent Client Protocol program as the agent."),
    Setting(
        "listen",
        "ADDRESS",
        "ipc:///path, tcp://host:port or http://host:port. Default: a private socket.",
        default=(),
        many=True,
    ),
    Setting(
        "origin",
        "URL",
        "Let pages from this origin, such as http://localhost:5173, call the http listener.",
        default=(),
        many=True,
    ),
    Setting("workers", "N|per-session", "Worker processes. Default: one per core.", _parse_workers),
    Setting(
        "store",
        "PATH|URL|none",
        "A SQLite file or postgresql://... Default: a private file.",
        secret=True,
    ),
    Setting("peer_address", "ADDRESS", "On PostgreSQL, the tcp://host:port for other nodes."),
    Setting("token", "[TENANT:]TOKEN", "Admit this token.", default=(), many=True, secret=True),
    Setting(
        "readonly_token",
        "[TENANT:]TOKEN",
        "Admit this token for viewing only.",
        default=(),
        many=True,
        secret=True,
    ),
    Setting(
        "token_file",
        "FILE",
        "Admit the tokens in this file. A line is [TENANT:]TOKEN, and then any"
        " fields of its grant, such as user=NAME.",
    ),
    Setting("secret_key", "KEY", "Encrypt tcp with this key from `remoor keygen`.", secret=True),
    Setting("secret_key_file", "FILE", "Read the secret key from this file."),
    Setting("log_level", "LEVEL", "debug, info, warning or error.", _parse_log_level, "INFO"),
    Setting(
        "handoff",
        "SWITCH",
        "Take over from the supervisor that is running on the SQLite file.",
        units.parse_switch,
        False,
    ),
    Setting(
        "reload",
        "SWITCH",
        "For development: start new workers whenever the Python source changes.",
        units.parse_switch,
        False,
    ),
    *LIMITS,
)
_BY_NAME = {setting.name: setting for setting in SETTINGS}

# Each pair is two ways to say one thing. A flag for one of them must therefore override a
# variable or a key for the other, and so on.
_ALTERNATIVES = ({"agent", "acp"}, {"secret_key", "secret_key_file"})


def parameters() -> list[click.Parameter]:
    """Return the flags for click. They have no defaults, so that we can tell which were given."""
    made: list[click.Parameter] = [click.Argument(["agent"], nargs=-1)]
    for setting in SETTINGS:
        if setting.metavar == "SWITCH":
            both = f"{setting.flag}/--no-{setting.flag[2:]}"
            made.append(click.Option([both], default=None, help=setting.doc))
        elif setting.name != "agent":
            doc = setting.doc + (" May be repeated." if setting.many else "")
            made.append(
                click.Option(
                    [setting.flag], metavar=setting.metavar, multiple=setting.many, help=doc
                )
            )
    return made


def resolve(
    file: str | None, environ: Mapping[str, str], flags: Mapping[str, object]
) -> dict[str, Any]:
    """Return each setting's value by name. Raises `UsageError` for a bad one."""
    defaults = {setting.name: setting.default for setting in SETTINGS}
    values = dict(defaults)
    for level in (_from_file(file) if file else {}, _from_variables(environ), _from_flags(flags)):
        for names in _ALTERNATIVES:
            if names <= level.keys():
                raise click.UsageError(f"give {' or '.join(sorted(names))}, not both")
            if names & level.keys():
                values |= {name: defaults[name] for name in names}
        values |= level
    return values


def policy(values: Mapping[str, Any]) -> Policy:
    try:
        return Policy(**{limit.name: values[limit.name] for limit in LIMITS})
    except RemoorError as error:
        raise click.UsageError(error.message) from None


def agents(values: Mapping[str, Any]) -> dict[str, str]:
    """Return the "package.module:name" of each agent by its name, in the order given."""
    found: dict[str, str] = {}
    for entry in values["agent"]:
        name, equals, target = entry.rpartition("=")
        if not equals and len(values["agent"]) == 1:
            name = DEFAULT_AGENT
        if not (name and target):
            raise click.UsageError(
                f"give each agent a name, as in chat=package.module:name, not {entry!r:.80}"
            )
        if name in found:
            raise click.UsageError(f"two agents are named {name!r:.80}")
        found[name] = target
    return found


def _from_flags(flags: Mapping[str, object]) -> dict[str, Any]:
    return {
        name: _BY_NAME[name].read(given, "AGENT" if name == "agent" else _BY_NAME[name].flag)
        for name, given in flags.items()
        if given is not None and given != ()
    }


def _from_variables(environ: Mapping[str, str]) -> dict[str, Any]:
    return {
        setting.name: setting.read(given.split() if setting.many else given, setting.variable)
        for setting in SETTINGS
        if (given := environ.get(setting.variable, "").strip())
    }


def _from_file(file: str) -> dict[str, Any]:
    import tomllib

    try:
        table = tomllib.loads(read_text(file))
        # tomllib accepts hexadecimal numbers that are too long for Python to print. This raises
        # for one now, rather than later, while an error message is being made.
        repr(table)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"{file} is not valid TOML: {error}") from None
    values = {}
    for key, given in table.items():
        setting = _BY_NAME.get(key.replace("-", "_"))
        if setting is None:
            raise click.UsageError(f"{file}: unknown key {key!r}{_advice(key, given)}")
        if setting.name in values:
            raise click.UsageError(f"{file}: {setting.name} is set twice")
        if setting.name == "agent":
            given = _listed_agents(setting, given, f"{file}: {key}")
        value = setting.read(given, f"{file}: {key}")
        if setting.metavar == "FILE" or (setting.name == "store" and is_path(value)):
            value = str(Path(file).parent / os.path.expanduser(value))
        values[setting.name] = value
    return values


def _listed_agents(setting: Setting, given: object, source: str) -> object:
    """Turn a TOML table of agents into the list that the command line gives."""
    if given in ({}, []):
        raise click.UsageError(f"{source} is empty; name an agent, or leave it out for the shell")
    if not isinstance(given, dict):
        return given
    return [f"{name}={setting.read([it], f'{source}.{name}')[0]}" for name, it in given.items()]


def _advice(key: str, given: object) -> str:
    if isinstance(given, dict) and key != "agents":
        return "; put every key at the top level, in no table"
    if guess := _nearest(key.lower(), _BY_NAME, 0.6):
        return f"; did you mean {guess!r}?"
    return "; `remoor serve --help` lists the settings"


def misspelt_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Map each variable that is nearly one of ours to the one that was probably meant."""
    known = [setting.variable.removeprefix("REMOOR_") for setting in SETTINGS]
    known += ["ADDRESS", "CONFIG", "HOME", "SERVER_KEY", "TENANT"]
    names = [name.removeprefix("REMOOR_") for name in environ if name.startswith("REMOOR_")]
    return {
        f"REMOOR_{name}": f"REMOOR_{guess}"
        for name in names
        if name not in known and (guess := _nearest(name, known, 0.75))
    }


def _nearest(word: str, known: Iterable[str], cutoff: float) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(word[:64], list(known), 1, cutoff)), None)


def is_path(store: str) -> bool:
    return store != "none" and "://" not in store


def read_text(file: str) -> str:
    """Read a small text file, in UTF-8 or in UTF-16 with a BOM, and with any line ending."""
    try:
        with open(file, "rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise click.UsageError(f"{file} is over {units.show_size(MAX_FILE_BYTES)}")
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise click.UsageError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise click.UsageError(f"{file} is not UTF-8 text") from None


def read_secrets(file: str, *, keys: bool = False) -> list[str]:
    """Return the lines of a token file or, with `keys`, of a key file. There must be one."""
    if secrets := secret_lines(read_text(file), keys=keys):
        return secrets
    raise click.UsageError(f"{file} is empty")


def secret_lines(text: str, *, keys: bool = False) -> list[str]:
    """Return the lines that are neither blank nor comments.

    A key may start with "#", so there a line is a comment only if a space follows that.
    """
    lines = filter(None, map(str.strip, text.splitlines()))
    return [line for line in lines if (line.split()[0] if keys else line[0]) != "#"]
