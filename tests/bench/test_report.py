import pytest

from bench import report
from bench.catalog import SCENARIOS, SYSTEMS, Target
from bench.results import Result, Run, Sample


def result(*rates):
    made = Result()
    for rate in rates:
        figures = {"events_per_s": rate, "seconds": 1, "cpu_s": 2, "memory_mib": 3}
        made.add(Sample(figures, []))
    return made


FIVE_TIMES = Target("events_per_s", "at least", 5, "websockets")


@pytest.mark.parametrize(
    ("ours", "theirs", "scale", "verdict"),
    [
        (result(1, 500, 501), result(100), 1, "met"),
        (result(498, 499, 9000), result(100), 1, "missed"),
        (result(900), result(100), 0.1, "not judged at this scale"),
        (result(900), Result(skipped="absent"), 1, "not measured"),
        (Result(failed="lost an event"), result(100), 1, "missed"),
    ],
)
def test_a_target_is_judged_on_medians_at_full_scale(ours, theirs, scale, verdict):
    assert report.verdict(FIVE_TIMES, {"remoor": ours, "websockets": theirs}, scale) == verdict


def test_one_failed_trial_withdraws_the_figures_of_the_others():
    ours = result(900, 900)
    ours.fail("lost an event")
    [row] = report.rows("single", {"remoor": ours}, 1)
    assert row.figures == ["failed: lost an event"]


def test_every_target_is_about_systems_and_figures_that_its_scenario_has():
    for scenario in SCENARIOS.values():
        assert {*scenario.systems} <= {*SYSTEMS}
        for target in scenario.targets:
            assert {target.system, target.peer or target.system} <= {*scenario.systems}
            assert target.figure in scenario.shows


def test_publishing_replaces_only_what_is_between_the_markers(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(f"before\n{report.BEGIN}\nstale\n{report.END}\nafter\n")
    results = {"remoor": result(600), "websockets": result(100), "socketio": result(100)}
    run = Run("python -m bench", "2030-01-01", "An abacus", "Python", 1, {"stream": results})
    report.publish(run, page)
    text = page.read_text()
    assert text.startswith(f"before\n{report.BEGIN}\n") and text.endswith(f"{report.END}\nafter\n")
    assert "stale" not in text and "An abacus" in text and "(performance.svg)" in text
    assert "of websockets (6x): **met**" in text and "of socketio (6x): **missed**" in text
    assert ">socketio</text>" in page.with_suffix(".svg").read_text()


def test_a_page_without_markers_is_left_alone(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("mine")
    with pytest.raises(ValueError, match="needs the lines"):
        report.publish(Run("", "", "", "", 1), page)
    assert page.read_text() == "mine"


def test_runs_are_joined_by_whole_scenarios_and_only_from_one_machine():
    def run(hardware, **scenarios):
        return Run("python -m bench", "2030-01-01", hardware, "Python", 1, scenarios)

    first = run("An abacus", single={"remoor": result(1)}, stream={"relay": result(2)})
    second = run("An abacus", stream={"remoor": result(3)})
    scenarios = report.joined([first, second]).scenarios
    assert scenarios == {"stream": {"remoor": result(3)}, "single": {"remoor": result(1)}}
    with pytest.raises(ValueError, match="hardware"):
        report.joined([first, run("A slide rule")])
