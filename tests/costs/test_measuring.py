"""Each cost, from each source. Planted costs are so large that no load can hide them."""

import json
import shlex
import textwrap

import pytest

from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._check.costs.records import Cost, CostSource, Standing, Unit
from sdkdiff._core.errors import UsageError
from tests.toolchains.samples import write_program


def test_each_cost_that_rose_is_named(costs, priced):
    found = costs(priced(), f"{priced()}:ms=12,megabytes=60,size=13000", [("compile-time", "off")])
    assert found.worse == (Cost.LATENCY, Cost.MEMORY, Cost.SIZE)
    assert found.ratio(Cost.SIZE) == 1.3
    assert 0.008 < found.figure(Cost.LATENCY).b < 0.02  # For each inference, and not for both samples.
    memory = found.figure(Cost.MEMORY)
    assert memory.b - memory.a == pytest.approx(60 << 20, rel=0.1)


def test_a_cheaper_b_is_settled_at_once(costs, priced):
    found = costs(f"{priced()}:ms=12,megabytes=60,size=13000", priced())
    assert {figure.standing for figure in found.figures} == {Standing.WITHIN}
    assert found.figure(Cost.LATENCY).trials <= 2
    assert [figure.cost for figure in found.figures] == list(Cost)
    assert (found.reason, found.notes) == ("", ())


def test_compile_time_is_not_latency(costs, priced):
    found = costs(priced(), f"{priced()}:compile_ms=300", [("compile-time", "off")], most_trials=1)
    assert found.figure(Cost.COMPILE_TIME).b > 0.2 > 10 * found.figure(Cost.LATENCY).b


def test_a_simulator_gives_its_estimate_or_nothing(costs, priced):
    simulator = priced("simulated = true")
    found = costs(f"{simulator}:cycles=1000", f"{simulator}:cycles=1300,ms=0")
    assert found.reason == "latency by the compiler's estimate 1 k cycles -> 1.3 k cycles (1.30x)"
    found = costs(simulator, f"{simulator}:ms=30,megabytes=60")
    assert [figure.cost for figure in found.figures] == [Cost.COMPILE_TIME, Cost.SIZE]
    assert "latency, memory not measured" in found.notes[0]


def test_an_estimate_is_never_compared_with_a_time(costs, priced):
    found = costs(priced(), priced("simulated = true") + ":cycles=5")
    assert found.figure(Cost.LATENCY) is None
    assert "latency was not compared: A's is measured in seconds, and B's is estimated in cycles" in found.notes


def test_the_emulator_has_no_costs(costs):
    found = costs("v8.2", "v8.6")
    assert (found.figures, found.failure, len(found.notes)) == ((), "", 1)


def test_a_crash_on_a_later_inference_is_reported(costs, priced):
    found = costs(priced(), f"{priced()}:dies_at=7")
    assert "dies_at=7 failed while its costs were measured (crash): died of SIGABRT" in found.reason


@pytest.mark.parametrize("announces", [True, False])
def test_a_driver_that_only_has_run_is_timed_from_its_stage_run(costs, tmp_path, announces):
    driver = f"""
        import os, time
        def run(job):
            os.mkdir(os.path.join(job.folder, "scratch"))
            time.sleep(0.01)
            if {announces}:
                job.stage("run")
            time.sleep(0.002 * len(job.inputs))
            return [{{"y": sample["x"]}} for sample in job.inputs]
    """
    (tmp_path / "driver.py").write_text(textwrap.dedent(driver))
    (tmp_path / "sdk.toml").write_text('driver = "driver.py"')
    found = costs(tmp_path / "sdk.toml", tmp_path / "sdk.toml", most_trials=1)
    if announces:
        assert 0.0015 < found.figure(Cost.LATENCY).a < 0.005 < found.figure(Cost.COMPILE_TIME).a
    else:
        assert 'must call job.stage("run")' in found.failure


@pytest.fixture
def script(tmp_path):
    def name(report, label):
        body = 'cp "$1"/inputs/* "$1/outputs"'
        if report is not None:
            text = report if isinstance(report, str) else json.dumps(report)
            body += f'; [ -e "$1/measure" ] && echo {shlex.quote(text)} > "$1/costs.json"; true'
        return f"command:run={write_program(tmp_path / label, body)}"

    return name


def test_a_script_reports_its_own_figures(costs, script):
    a = script({"latency_seconds": [1e-6, 2e-6, 9.0], "memory_bytes": 200_000, "artefact_bytes": 500}, "a")
    b = script({"latency_seconds": 3e-6, "memory_bytes": 210_000, "artefact_bytes": 700}, "b")
    found = costs(a, b)
    assert found.worse == (Cost.LATENCY, Cost.SIZE)
    assert found.ratio(Cost.LATENCY) == pytest.approx(1.5)
    assert {figure.source for figure in found.figures} == {CostSource.REPORTED}


def test_the_wall_time_of_a_script_is_not_latency(costs, script):
    found = costs(script(None, "a"), script(None, "b"))
    assert (found.figures, found.failure) == ((), "")
    assert "did not report it" in found.notes[0]


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"latency_ms": 3}, "unknown cost, latency_ms. Did you mean latency_seconds"),
        ({"latency_seconds": "3 ms"}, "latency_seconds as '3 ms'"),
        ({"latency_seconds": 0}, "Give a number above 0"),
        ({"latency_seconds": []}, "Give a number above 0"),
        ('{"latency_seconds": NaN}', "Give a number above 0"),
        ("latency: 3", "costs.json must be a JSON object"),
        (None, "gave no latency, though A did"),
    ],
)
def test_a_bad_report_is_never_a_pass(costs, script, report, message):
    assert message in costs(script({"latency_seconds": 1}, "a"), script(report, "b")).failure


def test_limits_can_be_set_and_lifted(costs, priced):
    sides = priced(), f"{priced()}:size=11500"
    assert costs(*sides, [("size", "10%")], costs=[Cost.SIZE]).worse == (Cost.SIZE,)
    assert costs(*sides, costs=[Cost.SIZE]).worse == ()
    assert costs(priced(), f"{priced()}:size=90000", [("size", "off")], costs=[Cost.SIZE]).worse == ()


def test_a_rise_that_any_tiny_model_shows_is_allowed():
    assert CostLimits().allowed(Cost.LATENCY, CostSource.MEASURED, 5e-6) == pytest.approx(3)
    assert CostLimits().allowed(Cost.LATENCY, CostSource.MEASURED, 5e-3) == 1.2


@pytest.mark.parametrize(
    ("name", "value"),
    [("compile-time", "50%"), ("Compile_Time", "1.5x"), (" compile time", " +50 % "), ("COMPILE-TIME", "1.5X")],
)
def test_limits_are_read_as_people_type_them(name, value):
    assert CostLimits.parse([(name, value)]).ratio(Cost.COMPILE_TIME) == 1.5


@pytest.mark.parametrize(
    "items",
    [
        [("latency", 1.2)],
        [("latency", "0.9x")],
        [("latency", "-5%")],
        [("speed", "5%")],
        [("size", "5%"), ("size", "6%")],
    ],
)
def test_an_ambiguous_limit_is_refused(items):
    with pytest.raises(UsageError, match=items[0][0]):
        CostLimits.parse(items)


@pytest.mark.parametrize(
    ("unit", "value", "text"), [(Unit.SECONDS, 0.00043, "430 µs"), (Unit.BYTES, 97.46e6, "97.5 MB")]
)
def test_figures_have_three_digits(unit, value, text):
    assert unit.text(value) == text


@pytest.mark.parametrize(("core", "ratio"), [("NPU", 0.5), ("CPU", None)])
def test_estimates_of_latency_are_compared_only_for_the_same_placement(costs, tmp_path, core, ratio):
    driver = """
        def compile(job):
            job.placement["y"] = (job.options["core"], "")
            job.estimates.update(cycles=job.options["cycles"], memory_bytes=100)
    """
    (tmp_path / "driver.py").write_text(textwrap.dedent(driver))
    sdk = tmp_path / "sdk.toml"
    sdk.write_text('driver = "driver.py"\ncompile_only = true\noptions = { core = {}, cycles = { type = "int" } }')
    sides = f"{sdk}:core=NPU,cycles=200", f"{sdk}:core={core},cycles=100"
    found = costs(*sides)
    assert (found.ratio(Cost.LATENCY), found.ratio(Cost.MEMORY)) == (ratio, 1)
    assert found.failure.startswith("latency is unknown") == (ratio is None)
    assert costs(*sides, [("latency", "off")]).failure == ""


@pytest.mark.parametrize(("limit", "fails"), [("10%", True), ("off", False)])
def test_a_limit_that_was_set_and_could_not_be_checked_is_no_pass(costs, priced, limit, fails):
    simulator = priced("simulated = true")
    for sides in (("v8.2", "v8.6"), (simulator, simulator), (priced(), f"{simulator}:cycles=5")):
        found = costs(*sides, [("latency", limit)], costs=[Cost.LATENCY, Cost.SIZE])
        assert found.failure.startswith("the limit on latency could not be checked") == fails
