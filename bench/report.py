"""Judges a run against the targets, and writes it out for the terminal and the docs."""

import operator
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from bench.catalog import SCENARIOS, Target
from bench.results import Result, Run, Spread

BEGIN, END = "<!-- results: begin -->", "<!-- results: end -->"

_HOLDS = {
    "at least": operator.ge,
    "above": operator.gt,
    "at most": operator.le,
    "below": operator.lt,
}


class Row(NamedTuple):
    system: str
    figures: list[str]
    usage: list[str]
    targets: list[str]


def number(value: float) -> str:
    """Three significant digits: no benchmark here is steadier than that."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{round(rounded, 4):g}"


def measured(target: Target, results: Mapping[str, Result]) -> float | None:
    """The figure or the ratio that the target bounds, if the run has it."""
    medians = []
    for system in filter(None, (target.system, target.peer)):
        if system not in results or not results[system].summary:
            return None
        medians.append(results[system].summary[target.figure].median)
    return medians[0] / medians[1] if target.peer else medians[0]


def verdict(target: Target, results: Mapping[str, Result], scale: float) -> str:
    value = measured(target, results)
    if value is None:
        return "missed" if results[target.system].failed else "not measured"
    if scale != 1:
        return "not judged at this scale"
    return "met" if _HOLDS[target.relation](value, target.bound) else "missed"


def rows(name: str, results: Mapping[str, Result], scale: float) -> Iterator[Row]:
    scenario = SCENARIOS[name]
    for system, result in results.items():
        targets = [
            f"{_wording(target, scenario.shows[target.figure], results)}: "
            f"{verdict(target, results, scale)}"
            for target in scenario.targets
            if target.system == system
        ]
        if not (summary := result.summary):
            why = f"failed: {result.failed}" if result.failed else f"skipped: {result.skipped}"
            yield Row(system, [why], [], targets)
            continue
        figures = [_figure(summary[f], unit) for f, unit in scenario.shows.items() if f in summary]
        usage = [
            f"{number(summary['cpu_s'].median)} s CPU in {number(summary['seconds'].median)} s",
            f"{number(summary['memory_mib'].median)} MiB",
        ]
        yield Row(system, figures, usage, targets)


def _figure(spread: Spread, unit: str) -> str:
    low, high = number(spread.low), number(spread.high)
    return f"{number(spread.median)} {unit}" + (f" ({low} to {high})" if low != high else "")


def _wording(target: Target, unit: str, results: Mapping[str, Result]) -> str:
    if not target.peer:
        return f"{target.relation} {number(target.bound)} {unit}"
    wanted = f"{target.relation} {number(target.bound)}x the {unit} of {target.peer}"
    ratio = measured(target, results)
    return wanted if ratio is None else f"{wanted} ({number(ratio)}x)"


def as_text(name: str, results: Mapping[str, Result], scale: float) -> str:
    lines = [f"{name}: {SCENARIOS[name].about}" + (f" (scale {scale:g})" if scale != 1 else "")]
    for row in rows(name, results, scale):
        lines.append(f"  {row.system:<20}{'; '.join(row.figures + row.usage)}")
        lines += [f"  {'':<20}target: {target}" for target in row.targets]
    return "\n".join(lines)


def as_markdown(run: Run) -> str:
    lines = [
        f"Measured on {run.date} with `{run.command}`.",
        f"Hardware: {run.hardware}. Software: {run.software}.",
        "",
        "| scenario | system | median (range) | all processes | target |",
        "|---|---|---|---|---|",
    ]
    for name, results in run.scenarios.items():
        title = f"`{name}`: {SCENARIOS[name].about}"
        for row in rows(name, results, run.scale):
            targets = [re.sub(r": (met|missed)$", r": **\1**", target) for target in row.targets]
            cells = [title, row.system, *map(_cell, (row.figures, row.usage, targets))]
            lines.append(f"| {' | '.join(cells)} |")
            title = ""
    return "\n".join(lines)


def _cell(lines: list[str]) -> str:
    return "<br>".join(line.replace("|", "\\|").replace("<", "&lt;") for line in lines)


def joined(runs: list[Run]) -> Run:
    """Put runs together. A scenario is never mixed: it is taken whole from the last that has it."""
    if len({(run.hardware, run.scale) for run in runs}) > 1:
        raise ValueError("the runs differ in their hardware or their scale")
    scenarios = {name: results for run in runs for name, results in run.scenarios.items()}
    return msgspec.structs.replace(
        runs[-1],
        command="; ".join(run.command for run in runs),
        scenarios={name: scenarios[name] for name in SCENARIOS if name in scenarios},
    )


def publish(run: Run, page: Path) -> None:
    """Replace what stands between the page's markers, and the chart beside the page."""
    from bench import chart  # matplotlib takes a while to import.

    before, begin, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise ValueError(f"{page} needs the lines {BEGIN} and {END}")
    parts = [as_markdown(run)]
    if chart.draw(run, picture := page.with_suffix(".svg")):
        parts.insert(0, f"![remoor beside its peers; the table has the figures]({picture.name})")
    body = "\n\n".join(parts)
    page.write_text(f"{before}{BEGIN}\n\n{body}\n\n{END}{after}", encoding="utf-8")
