"""Long sets of samples: none escapes the comparison, and few are ever held."""

import itertools
import re
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import sdkdiff as api
from sdkdiff._cases import sample_set
from sdkdiff._cases.case import Case, LabelKind, Labels, Tolerance
from sdkdiff._cases.discover import load_case
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._check.observation import observe
from sdkdiff._check.oracle import Oracle
from sdkdiff._check.streaming import stream
from sdkdiff._core.errors import CaseError
from sdkdiff._core.outcome import Failure
from sdkdiff._core.status import Status
from sdkdiff._report.content import Content
from sdkdiff._runs.accept import accept
from sdkdiff._runs.tables import Tables
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.reference import NoReference
from tests.cases.support import put, same
from tests.helpers import model_from_text, save_model
from tests.runs.support import deep_model, run_of, scripted
from tests.toolchains.samples import conv_case
from tests.toolchains.vendor_sdks import install_snpe, install_tidl
from tests.verdict.judging import outcome_of

COUNT = 200


@pytest.fixture(autouse=True)
def _short_sets_are_long(monkeypatch):
    monkeypatch.setattr(sample_set, "_MANY_BYTES", 1000)
    monkeypatch.setattr(stream, "_LONGEST_BATCH", 50)


def sdk(options=""):
    return f"{Path(__file__).with_name('picky.toml')}:{options}".removesuffix(":")


def double(width=8):
    return model_from_text(f"g (float[1,{width}] x) => (float[1,{width}] y) {{ y = Add (x, x) }}")


def rows(count=COUNT, width=8):
    """Each sample's first value tells its number."""
    x = np.random.default_rng(0).uniform(0.5, 1, (count, 1, width)).astype(np.float32)
    x[:, 0, 0] = np.arange(count) / 1e4
    return x


def long_case(x=None, **more):
    x = rows() if x is None else x
    return Case("long", double(x[0].shape[-1]), tuple({"x": row} for row in x), **more)


def labelled(x=None, **more):
    x = rows() if x is None else x
    truth = tuple(np.array([str(row.argmax())], object) for row in x)
    return long_case(x, labels=Labels(LabelKind.CLASSES, truth), **more)


def on_disk(folder, x):
    save_model(double(x.shape[-1]), folder / "model.onnx")
    for number, row in enumerate(x):
        put(folder / "inputs" / f"{number}.npy", row)
    return folder


def step_of(checker, a, b, case, **more):
    return run_of(checker, [a, b], case, **more).steps[-1]


def test_the_sides_of_a_long_case_run_at_once_only_if_jobs_says_so(tmp_path):
    def words(jobs):
        journal = tmp_path / str(jobs)
        sides = [sdk(f"journal={journal},pause=0.003,name={name}") for name in "ab"]
        with Checker(Settings(use_cache=False, jobs=jobs)) as own:
            assert step_of(own, *sides, long_case(rows(58))).change == "same"
        return [word for word, _ in itertools.groupby(journal.read_text().replace("compile", "").split())]

    assert words(None) == ["a", "b"] * 6, "batches of 8, 8, 8, 12 and 18, and the rest"
    assert len(words(2)) > 12


@pytest.mark.slow
def test_one_wrong_value_in_5000_samples_is_found_with_one_compile(checker, tmp_path):
    step = step_of(checker, sdk(f"journal={tmp_path / 'a'}"), sdk("does=scale,on=3777"), long_case(rows(5000)))
    assert (step.change, step.run.status) == ("regressed", "mismatch")
    assert step.case.samples[0] == 3777
    assert len(step.case.samples) < 300
    assert "differ on 1 of 5,000 samples, most on sample 3777" in " ".join(step.notes)
    assert (tmp_path / "a").read_text().split() == ["compile", *["infer"] * 5000]


@pytest.mark.parametrize(("fault", "change"), [("", "drifted"), (",does=scale,on=137,by=1.2", "regressed")])
def test_it_is_found_where_rounding_changes_every_sample(checker, fault, change):
    noisy = "precision=int8,noise=0.004"
    assert step_of(checker, sdk(noisy), sdk(f"{noisy},seed=1{fault}"), long_case()).change == change


def test_samples_that_b_mends_do_not_hide_the_one_that_it_breaks(checker):
    mended = "+".join(map(str, range(20, 120)))
    seen = observe(
        checker, *map(parse_toolchain, [sdk(f"does=scale,by=3,on={mended}"), sdk("does=scale,on=151")]), long_case()
    )
    assert seen.b.status == "mismatch"
    assert 151 in seen.numbers


def test_the_difference_is_that_of_the_whole_set(checker):
    x = rows()
    step = step_of(checker, sdk(), sdk("does=scale,on=77,by=2"), long_case(x))
    assert step.difference.size == pytest.approx(x[77, 0, -1] / np.linalg.norm(x), rel=1e-4)


def test_a_crash_is_narrowed_to_its_sample(checker):
    step = step_of(checker, sdk(), sdk("does=crash,on=123"), long_case())
    assert (step.change, step.run.status) == ("regressed", "crash")
    assert "fails on sample 123, and ran no further" in " ".join(step.notes)


def test_a_fault_that_needs_many_inferences_is_not_lost_when_few_are_run_again(checker):
    step = step_of(checker, sdk(), sdk("tires_at=150"), long_case())
    assert (step.change, step.run.status) == ("regressed", "flaky")


@pytest.mark.parametrize("by", ["2", "nan", "inf"])
def test_a_fault_of_both_sides_is_looked_for_in_every_sample(checker, by):
    both = sdk(f"does=scale,on=101,by={by}")
    assert step_of(checker, both, both, long_case()).change == "still-failing"


def test_samples_that_the_reference_fails_on_are_named_as_not_checked(checker, monkeypatch):
    def outputs(case, real=checker.reference.outputs):
        if case.inputs[0]["x"][0, 0] == rows()[8, 0, 0]:
            raise NoReference("the reference", Failure(Status.ERROR, "run", "out of memory"))
        return real(case)

    monkeypatch.setattr(checker.reference, "outputs", outputs)
    content = Content(Tables(run_of(checker, [sdk(), sdk()], long_case())))
    assert "long: 8 of 200 samples were not held to the float model" in content.not_checked[0]


def test_a_toolchain_alone_is_held_to_the_reference_on_every_sample(checker):
    assert run_of(checker, [sdk("does=scale,on=101")], long_case()).exit_code == 1


def test_scores_are_those_of_the_whole_set(checker, monkeypatch):
    flipped = "+".join(map(str, range(5, COUNT, 10)))
    case = labelled(task={"kind": "top-k", "minimum": 0.8}, tolerances={"*": Tolerance(9)})
    sides = (sdk(), sdk(f"does=reverse,on={flipped}"))
    streamed = step_of(checker, *sides, case)
    monkeypatch.setattr(sample_set, "_MANY_BYTES", 1 << 30)
    whole = step_of(checker, *sides, case)
    assert streamed.case.samples
    assert not whole.case.samples
    assert streamed.difference.worse == ("task",)
    assert streamed.difference.score == whole.difference.score
    assert streamed.run.verdict.task_score == pytest.approx(whole.run.verdict.task_score)
    assert streamed.case.float_score == whole.case.float_score == 1


def test_searches_start_from_the_samples_that_b_lost_and_prove_a_workaround_on_all(checker):
    lost = [number for number in range(5, COUNT, 5) if rows()[number].argmax() != 4]
    case, options = labelled(tolerances={"*": Tolerance(9)}), "does=reverse,on="
    oracle = Oracle.about(checker, *map(parse_toolchain, [sdk(), sdk(options + "+".join(map(str, lost)))]), case)
    assert [oracle.seen.numbers[at] for at in oracle.seen.lost_samples[:12]] == lost[:12]
    assert len(oracle.case.inputs) <= 48
    elsewhere = [number for number in lost if number not in oracle.seen.numbers]
    assert oracle.ask(b=parse_toolchain(sdk(options + "+".join(map(str, elsewhere))))).shows
    assert oracle.ask(b=parse_toolchain(sdk())).gone


def test_a_side_that_was_cut_off_starts_again_and_one_that_finished_does_not(tmp_path, monkeypatch):
    monkeypatch.setenv("SDKDIFF_HOME", str(tmp_path / "home"))
    away, journal = put(tmp_path / "away", "x"), tmp_path / "journal"
    a = sdk(f"name=a,journal=>{journal}")  # With > the cache takes them for no files.
    b = sdk(f"name=b,does=outage,on=160,while=>{away},journal=>{journal}")
    with Checker() as checker:
        assert step_of(checker, a, b, long_case()).change == "unknown"
        away.unlink(), journal.write_text("")
        assert step_of(checker, a, b, long_case()).change == "same"
        assert journal.read_text().split() == ["compile", *["b"] * COUNT]
        assert step_of(checker, a, b, long_case()).change == "same"
    assert len(journal.read_text().split()) == 1 + COUNT


def test_more_samples_do_not_spare_a_process_the_long_life_in_which_it_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("SDKDIFF_HOME", str(tmp_path / "home"))
    calibration = ({"x": rows()[0]},)
    with Checker() as checker:
        changes = [
            step_of(checker, sdk(), sdk("tires_at=150"), long_case(rows()[:count], calibration=calibration)).change
            for count in (140, 200)
        ]
    assert changes == ["same", "regressed"]


@pytest.mark.parametrize("by", ["nan", "2"])
def test_a_known_issue_counts_the_wrong_samples_of_the_whole_set(checker, tmp_path, by):
    def run(*numbers, **rules):
        return run_of(
            checker, [sdk(), sdk(f"does=scale,by={by},on={'+'.join(map(str, numbers))}")], long_case(), **rules
        )

    accept(run(101, 102, 103), known := tmp_path / "known.toml", "", "")
    known.write_text(re.sub(r"toolchain = .*", "", known.read_text()))
    assert [run(*range(101, 101 + count), known=known).exit_code for count in (2, 3, 4)] == [0, 0, 1]


def test_a_that_crashed_once_in_a_long_set_leaves_b_unchecked(checker):
    run = run_of(checker, [sdk("dies_at=150"), sdk()], long_case())
    assert (run.steps[0].run.status, run.answer.words) == ("flaky", "Cannot tell")


def test_a_clipped_outlier_does_not_widen_the_budget_of_the_other_samples(checker):
    x = rows(20)
    case = long_case(x, calibration=tuple({"x": row.copy()} for row in x))
    x[3, 0, 2] = 40
    right = [{"y": np.minimum(2 * row, 2)} for row in x]
    wrong = [{"y": sample["y"] + np.float32(number == 9) / 4} for number, sample in enumerate(right)]
    assert [checker.judge.judge(case, outcome_of(own, "int8")).status for own in (right, wrong)] == ["pass", "mismatch"]


def test_a_board_gets_batches_and_a_folder_that_outlasts_them(checker, tmp_path):
    script = """
import os, pathlib, sys
import numpy as np
job, compiled = pathlib.Path(sys.argv[2]), pathlib.Path(os.environ["SDKDIFF_KEPT"], "compiled")
print(len(list(job.glob("inputs/*"))), compiled.exists(), file=open(sys.argv[1], "a"))
compiled.touch()
for path in job.glob("inputs/*"):
    np.savez(job / "outputs" / path.name, y=2 * np.load(path)["x"])
"""
    board = f"command:run={sys.executable} {put(tmp_path / 'board.py', script)} {tmp_path / 'calls'}"
    assert step_of(checker, sdk(), board, long_case(rows(100))).change == "same"
    assert (tmp_path / "calls").read_text().splitlines() == ["8 False", "50 True", "42 True"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tidl", "snpe"])
def test_the_vendors_batch_drivers_take_one_batch_after_another(checker, tmp_path, name):
    """On stand-ins for their SDKs."""
    toolchain = install_tidl(tmp_path) if name == "tidl" else install_snpe(tmp_path, "2.25")
    (step,) = run_of(checker, [str(toolchain)], conv_case(samples=60)).steps
    assert step.case.samples
    assert step.run.status == "pass", step.remark


def test_a_shape_that_comes_late_is_compiled_for(checker):
    model = model_from_text("g (float[1,2,H,4] x) => (float[1,2,H,4] y) { y = Relu (x) }")
    random = np.random.default_rng(0)
    inputs = tuple({"x": random.uniform(-1, 1, (1, 2, 3 + n // 90, 4)).astype(np.float32)} for n in range(COUNT))
    run = run_of(checker, ["v9.2:tensor_bits=8,add_data_ops=1"], Case("dynamic", model, inputs))
    assert run.steps[0].run.status == "pass"


@pytest.mark.slow
def test_memory_does_not_grow_with_the_samples(checker, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "_BATCH_BYTES", 1 << 20)
    monkeypatch.setattr("sdkdiff._cases.case._CALIBRATION_BYTES", 1)

    def peak(count):
        folder = on_disk(tmp_path / str(count), rows(count, 1 << 14))
        tracemalloc.start()
        try:
            assert step_of(checker, sdk(), sdk("does=scale,on=70"), folder).change == "regressed"
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Memory levels off by 400 samples. Holding the further ones would add 50 MB to its 20.
    assert peak(400) * 1.15 > peak(1200)


@pytest.mark.parametrize("form", ["files", "stacked", "npz", "list"])
def test_samples_are_read_again_as_they_were(tmp_path, form):
    x, folder = rows(60), on_disk(tmp_path, rows(60 * (form in ("files", "list"))))
    if form == "stacked":
        put(folder / "inputs" / "0.npy", x[:25]), put(folder / "inputs" / "1.npy", x[25:])
    for number, row in enumerate(x) if form == "npz" else ():
        put(folder / "inputs" / f"{number}.npz", {"x": row})
    if form == "list":
        put(folder / "list.txt", "".join(f"inputs/{number}.npy\n" for number in range(60)))
        put(folder / "case.toml", 'inputs = "list.txt"')
    inputs = load_case(str(folder)).inputs
    assert isinstance(inputs, sample_set.SampleSet)
    assert same([inputs[59], *inputs[3:40]], [{"x": row} for row in (x[59], *x[3:40])])


def test_a_sample_that_changes_meanwhile_is_refused(tmp_path):
    case = load_case(str(on_disk(tmp_path, rows(60))))
    put(tmp_path / "inputs" / "7.npy", rows()[8])
    with pytest.raises(CaseError, match=r"7\.npy: it changed while"):
        case.inputs[7]


@pytest.mark.slow
def test_the_report_draws_the_faulty_sample_and_rejudge_asks_for_a_new_run(tmp_path, sdkdiff):
    folder = on_disk(tmp_path / "net", rows())
    done = api.compare(sdk(), sdk("does=scale,on=101"), cases=folder, out=tmp_path / "o", jobs=2)
    assert done.exit_code == 1
    assert "most on 101.npy" in done.runs["notes"][1]
    assert f"{2 * rows()[101, 0, 1]:.5g}" in (tmp_path / "o" / "results.jsonl").read_text()
    assert "the outputs of only a few were kept" in sdkdiff("rejudge", "o").stdout


def test_layerwise_work_takes_the_sample_that_differs_most(checker):
    """Here the only one that reaches the layer at fault: the others are zeros."""
    x = np.random.default_rng(0).standard_normal((8, 32)).astype(np.float32)
    inputs = tuple({"t0": x * (number == 6)} for number in range(8))
    sides = [scripted("precision=int8,noise=0.004"), scripted("precision=int8,noise=0.004,at=layer2,gain=1.08")]
    step = step_of(checker, *sides, Case("deep", deep_model(), inputs))
    assert step.difference.nodes == ("layer2",)
