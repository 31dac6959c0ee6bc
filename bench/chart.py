"""The chart: one panel for each scenario in which remoor races its peers."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from bench.catalog import SCENARIOS
from bench.results import Run

PANELS = {
    "chat-200": ("cpu_us_per_token", "µs of the server's CPU per token (less is better)"),
    "stream": ("events_per_s", "events per second (more is better)"),
    "single": ("events_per_s", "events per second (more is better)"),
    "turn": ("p50_us", "median µs (less is better)"),
    "paced": ("cpu_us_per_event", "µs of CPU per event (less is better)"),
}
OURS, THEIRS = "#1f6feb", "#9aa4af"


def draw(run: Run, path: Path) -> bool:
    """Draw medians as bars, and ranges as whiskers. Return False if the run has nothing to draw."""
    panels = {}
    for name, (figure, _) in PANELS.items():
        results = run.scenarios.get(name, {})
        if spreads := {system: r.summary[figure] for system, r in results.items() if r.summary}:
            panels[name] = spreads
    if not panels:
        return False
    heights = [len(spreads) for spreads in panels.values()]
    picture = Figure(figsize=(8, 0.27 * sum(heights) + 0.9 * len(heights)), layout="constrained")
    grid = picture.add_gridspec(len(panels), height_ratios=heights)
    for index, (name, spreads) in enumerate(panels.items()):
        axes = picture.add_subplot(grid[index])
        bars = spreads.values()
        axes.barh(
            list(spreads),
            [bar.median for bar in bars],
            xerr=[[bar.median - bar.low for bar in bars], [bar.high - bar.median for bar in bars]],
            color=[OURS if system.startswith("remoor") else THEIRS for system in spreads],
            error_kw={"linewidth": 1},
        )
        axes.invert_yaxis()
        axes.set_title(SCENARIOS[name].about, loc="left", fontsize=11, fontweight="bold")
        axes.set_xlabel(PANELS[name][1])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    # Text stays text, and the same run gives the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "remoor"}):
        picture.savefig(path, metadata={"Date": None, "Creator": None})
    return True
