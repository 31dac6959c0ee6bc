"""`python -m bench`: run scenarios, publish a run, or put load on a supervisor."""

import contextlib
import json
import signal
import sys
from pathlib import Path
from typing import Any

import click
import msgspec
import uvloop

from bench import harness, processes, report
from bench.catalog import SCENARIOS, SYSTEMS
from bench.results import Run

FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PAGE = harness.ROOT / "docs" / "reference" / "performance.md"
COUNT = click.IntRange(min=1)
POSITIVE = click.FloatRange(min=0, max=1e9, min_open=True)


class RunByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or args[0] not in (*self.commands, "--help"):
            args = ["run", *args]
        return super().parse_args(ctx, args)


@click.group(cls=RunByDefault)
def main() -> None:
    """remoor's benchmarks. With no command, `run`: try `python -m bench stream`."""


@main.command()
@click.argument("scenarios", nargs=-1, type=click.Choice(list(SCENARIOS)), metavar="[SCENARIO]...")
@click.option("--only", default="", metavar="SYSTEM,...", help="Run only these systems.")
@click.option("--repeats", type=COUNT, help="Trials of each system.  [default: 1 to 5]")
@click.option("--scale", type=POSITIVE, default=1.0, help="Multiply sizes and durations by this.")
@click.option("--workers", type=COUNT, default=1, show_default=True, help="remoor's workers.")
@click.option(
    "--postgres", envvar="REMOOR_TEST_POSTGRES", metavar="URL", help="A scratch database."
)
@click.option("--ray", is_flag=True, help="Include Ray, in a network namespace of its own.")
@click.option("--json", "output", type=FILE, help="Write every sample, per process, to this file.")
def run(scenarios: tuple[str, ...], only: str, output: Path | None, **options: Any) -> None:
    """Run the named scenarios, or all. Exits 1 if a trial fails; a missed target is no failure."""
    settings = harness.Settings(only=[name for name in only.split(",") if name], **options)
    names = _choose(scenarios, settings)
    record = harness.new_run(_command(scenarios, settings), settings.scale)
    _save(record, output)
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    for name in names:
        record.scenarios[name] = harness.run_scenario(name, settings)
        click.echo(report.as_text(name, record.scenarios[name], settings.scale))
        _save(record, output)
    sys.exit(any(r.failed for results in record.scenarios.values() for r in results.values()))


def _choose(scenarios: tuple[str, ...], settings: harness.Settings) -> list[str]:
    names = list(dict.fromkeys(scenarios or SCENARIOS))
    known = dict.fromkeys(system for name in names for system in SCENARIOS[name].systems)
    if unknown := [system for system in settings.only if system not in known]:
        raise click.UsageError(f"--only takes {', '.join(known)} here, not {unknown[0]!r}")
    return [name for name in names if {*(settings.only or known)} & {*SCENARIOS[name].systems}]


def _command(scenarios: tuple[str, ...], settings: harness.Settings) -> str:
    """How to repeat the run, without the database's password or any local path."""
    flags = {
        f"--only {','.join(settings.only)}": settings.only,
        f"--repeats {settings.repeats}": settings.repeats,
        f"--scale {settings.scale:g}": settings.scale != 1,
        f"--workers {settings.workers}": settings.workers != 1,
        "--postgres URL": settings.postgres,
        "--ray": settings.ray,
    }
    return " ".join(["python -m bench", *scenarios, *(flag for flag, on in flags.items() if on)])


def _save(record: Run, output: Path | None) -> None:
    try:
        if output:
            output.write_bytes(msgspec.json.format(msgspec.json.encode(record)) + b"\n")
    except OSError as error:
        raise click.ClickException(str(error)) from None


@main.command("list")
def list_() -> None:
    """Show the scenarios and the systems."""
    for name, scenario in SCENARIOS.items():
        click.echo(f"{name:<23}{scenario.about}\n{'':<23}on {', '.join(scenario.systems)}")
    click.echo()
    for name, system in SYSTEMS.items():
        click.echo(f"{name:<23}{system.about}")


@main.command()
@click.argument("files", nargs=-1, required=True, type=EXISTING_FILE, metavar="RUN_JSON...")
@click.option("--page", type=EXISTING_FILE, default=PAGE)
def publish(files: tuple[Path, ...], page: Path) -> None:
    """Write the table and chart of one or more runs into docs/reference/performance.md."""
    try:
        report.publish(report.joined([_read_run(file) for file in files]), page)
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None


def _read_run(file: Path) -> Run:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Run)
    except msgspec.DecodeError as error:
        raise click.ClickException(f"{file} is not the JSON of a run: {error}") from None


@main.command(context_settings={"show_default": True})
@click.option("--connect", "address", required=True, help="The supervisor's address.")
@click.option("--token", envvar="REMOOR_TOKEN", help="Or set REMOOR_TOKEN.")
@click.option("--server-key", help="The supervisor's public CURVE key.")
@click.option("--input", required=True, help="Each turn's input: JSON, or else plain text.")
@click.option("--connections", type=COUNT, default=10)
@click.option("--sessions", type=COUNT, default=10, help="Sessions on each connection.")
@click.option("--rate", type=POSITIVE, default=100, help="Turns a second, over all sessions.")
@click.option("--duration", type=POSITIVE, default=30, help="Seconds of arrivals.")
@click.option("--storm-every", type=POSITIVE, help="Seconds between resets of every connection.")
@click.option("--patience", type=POSITIVE, default=60, help="Seconds to wait for the last turns.")
@click.option("--seed", default=0, help="Picks the arrival times.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as one JSON object.")
def load(as_json: bool, **options: Any) -> None:
    """Put load on your own supervisor. Exits 1 unless every turn completes."""
    import remoor
    from bench.load import Plan, generate

    with contextlib.suppress(ValueError):
        options["input"] = json.loads(options["input"])
    plan = Plan(**options)
    if plan.storm_every and not plan.address.startswith(("ipc://", "tcp://", "ws://")):
        raise click.UsageError("--storm-every needs an ipc://, tcp:// or ws:// address")
    processes.allow_many_files()
    try:
        tally = uvloop.run(generate(plan))
    except remoor.RemoorError as error:
        raise click.ClickException(str(error)) from None
    if as_json:
        click.echo(json.dumps(tally.summary()))
    else:
        for name, value in tally.summary().items():
            parts = [f"{k} {v}" for k, v in value.items()] if isinstance(value, dict) else [value]
            click.echo(f"{name:<17}{', '.join(map(str, parts))}")
    sys.exit(tally.outcomes["completed"] != tally.sent)


if __name__ == "__main__":
    main(prog_name="python -m bench")
