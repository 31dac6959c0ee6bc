"""The settings of `remoor serve`. Each is a TOML key, a variable and a flag, in rising order."""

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
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy

MAX_FILE_BYTES = 1024 * 1024
MAX_WORKERS = 1024
LOG_LEVELS = ("debug", "info", "warning", "error")


@dataclass(frozen=True)
class Setting:
    name: str
    metavar: str
    doc: str
    parse: Callable[[str], Any] = str
    default: Any = None
    many: bool = False
    secret: bool = False  # Kept from the agents' environment, and from error messages.

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "REMOOR_" + self.name.upper()

    def read(self, given: object, source: str) -> Any:
        if not self.many:
            return self._read_one(given, source)
        items = given if isinstance(given, list | tuple) else [given]
        return tuple(self._read_one(item, source) for item in items)

    def _read_one(self, given: object, source: str) -> Any:
        try:
            if not isinstance(given, str | int | float):
                raise ValueError("a single value")
            # Through Decimal, because `str` gives a small float an exponent.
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
    Setting("agent", "AGENT", "The agent, as package.module:name. Default: the shell."),
    Setting("acp", "COMMAND", "Host this Agent Client Protocol program as the agent."),
    Setting(
        "listen",
        "ADDRESS",
        "ipc:///path, tcp://host:port or http://host:port. Default: a private socket.",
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
    Setting("token_file", "FILE", "Admit the tokens in this file, one [TENANT:]TOKEN a line."),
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
    *LIMITS,
)
_BY_NAME = {setting.name: setting for setting in SETTINGS}

# Two ways to say one thing: either one, given at a higher level, overrides both.
_ALTERNATIVES = ({"agent", "acp"}, {"secret_key", "secret_key_file"})


def parameters() -> list[click.Parameter]:
    """The flags. They have no defaults, so that we can tell which were given."""
    made: list[click.Parameter] = [click.Argument(["agent"], required=False)]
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
    """Every setting's value, by name."""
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
        repr(table)  # In hex, tomllib lets through numbers that are too long to show in an error.
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"{file} is not valid TOML: {error}") from None
    values = {}
    for key, given in table.items():
        setting = _BY_NAME.get(key.replace("-", "_"))
        if setting is None:
            raise click.UsageError(f"{file}: unknown key {key!r}{_advice(key, given)}")
        if setting.name in values:
            raise click.UsageError(f"{file}: {setting.name} is set twice")
        value = setting.read(given, f"{file}: {key}")
        if setting.metavar == "FILE" or (setting.name == "store" and is_path(value)):
            value = str(Path(file).parent / os.path.expanduser(value))
        values[setting.name] = value
    return values


def _advice(key: str, given: object) -> str:
    if isinstance(given, dict):
        return "; put every key at the top level, in no table"
    if guess := _nearest(key.lower(), _BY_NAME, 0.6):
        return f"; did you mean {guess!r}?"
    return "; `remoor serve --help` lists the settings"


def misspelt_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Variables that are not ours but nearly so, each with the one that was likely meant."""
    known = [setting.variable.removeprefix("REMOOR_") for setting in SETTINGS]
    known += ["ADDRESS", "CONFIG", "HOME", "SERVER_KEY", "TENANT"]
    names = [name.removeprefix("REMOOR_") for name in environ if name.startswith("REMOOR_")]
    return {
        f"REMOOR_{name}": f"REMOOR_{guess}"
        for name in names
        if name not in known and (guess := _nearest(name, known, 0.75))
    }


def _nearest(word: str, known: Iterable[str], likeness: float) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(word[:64], list(known), 1, likeness)), None)


def is_path(store: str) -> bool:
    return store != "none" and "://" not in store


def read_text(file: str) -> str:
    """A small text file, as any editor on any system may have saved it."""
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


def read_secrets(file: str) -> list[str]:
    """The lines of a token or key file. A key may start with "#", so a comment needs "# "."""
    lines = [line.strip() for line in read_text(file).splitlines()]
    secrets = [line for line in lines if line and line.split()[0] != "#"]
    if not secrets:
        raise click.UsageError(f"{file} is empty")
    return secrets
