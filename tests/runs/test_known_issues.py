import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdkdiff import UsageError
from sdkdiff._core.status import Status
from sdkdiff._runs.known import KnownIssues
from sdkdiff._runs.plan import Group, Plan
from sdkdiff._runs.records import CaseRecord, RunRecord
from sdkdiff._toolchains.sweeps import Variant
from sdkdiff._toolchains.toolchain import parse_toolchain
from sdkdiff._verdict.verdict import Verdict
from tests.runs.support import BAD, GOOD, column


def listing(tmp_path, entry, toolchain, status=Status.MISMATCH, swept=None, case="net", facts=()):
    (tmp_path / "known.toml").write_text(f"[[issue]]\n{entry}")
    plan = Plan((Group((typed := parse_toolchain(toolchain),), (Variant({}, (typed.with_options(swept or {}),)),)),))
    run = RunRecord("", 0, Verdict(status), facts=facts)
    known = KnownIssues(tmp_path / "known.toml")
    known.check_options(plan)
    return known.applied_to(CaseRecord(0, case, case, (run,)), plan).runs[0].listing


@pytest.mark.parametrize(
    ("pattern", "toolchain", "matches"),
    [
        ("onnxruntime", "onnxruntime@1.20.1", True),
        ("onnxruntime@1.20.1", "onnxruntime@1.20.1:optimization=basic", True),
        ("onnxruntime@1.20.1", "onnxruntime@1.20.0", False),
        ("onnxruntime@>=1.19,<1.21", "onnxruntime@1.20.1", True),
        ("onnxruntime >=1.19, <1.21", "onnxruntime@1.21.0", False),
        ("onnxruntime@>=1.9", "onnxruntime@1.20.0", True),
        ("onnxruntime@1.19..1.20.1", "onnxruntime@1.20.1", True),
        ("onnxruntime@1.19..1.20.0", "onnxruntime@1.20.1", False),
        ("onnxruntime@1.20.*", "onnxruntime@1.20.1", True),
        ("onnxruntime@1.2*", "onnxruntime@1.20.1", True),
        ("onnxruntime@*", "onnxruntime@1.20.1", True),
        ("onnxruntime:optimization=basic", "onnxruntime@1.20.1", False),
        ("*", "v9.1", True),
        ("v9.*", "v9.1", True),
        ("v9.1", "tidl-like@9.1", True),
        ("tidl-like@>=9", "v9.1", True),
        ("v9.1", "v9.2", False),
    ],
)
def test_toolchain_ranges(tmp_path, pattern, toolchain, matches):
    assert bool(listing(tmp_path, f"case = 'net'\ntoolchain = '{pattern}'", toolchain)) is matches


def test_a_variant_matches_options_whether_swept_or_pinned(tmp_path):
    entry = "case = 'n*'\nvariant = 'tensor_bits=16,add_data_ops=0'"
    assert listing(tmp_path, entry, "v9.1", swept={"tensor_bits": 16, "add_data_convert_ops": 0})
    assert listing(tmp_path, entry, "v9.1:tensor_bits=16,add_data_convert_ops=0")
    assert not listing(tmp_path, entry, "v9.1:tensor_bits=8,add_data_convert_ops=0")


def test_a_variant_of_another_sdk_excuses_nothing(tmp_path):
    assert not listing(tmp_path, "case = 'net'\nvariant = 'tensor_bits=16'", "onnxruntime@1.20.1")


def test_an_entry_can_depend_on_how_the_model_ran(tmp_path):
    entry = "case = '*'\nwhen = 'ARM-side input conversion'"
    assert listing(tmp_path, entry, "v9.1", facts=("ARM-side input conversion",))
    assert not listing(tmp_path, entry, "v9.1", facts=("ARM-side output conversion",))


def test_another_kind_of_failure_is_not_excused(tmp_path):
    assert listing(tmp_path, "case = 'net'\nstatus = 'mismatch'", "v9.1")
    assert not listing(tmp_path, "case = 'net'\nstatus = 'mismatch'", "v9.1", Status.CRASH)
    assert not listing(tmp_path, "case = 'net'", "v9.1", Status.BROKEN)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("cases = 'net'", "Did you mean case"),
        ("case = 'net'\nstatus = 'mismach'", "Did you mean mismatch"),
        ("case = 'net'\ntoolchain = 'onnxruntime@>>1'", "not a version or a range"),
        ("case = 'net'\nvariant = 'sixteen'", "not key=value"),
        ("case = 'net'\nvariant = 'tensor_bit=16'", "Did you mean tensor_bits"),
        ("case = 'net'\ntoolchain = 'v9.1:tensor_bit=16'", "Did you mean tensor_bits"),
        ("case = 'net'\nvariant = 'tensor_bits=61'", "61"),
        ("case = 'net'\nworse = 'ofload'", "Did you mean offload"),
        ("case = 'net'\nstatus = 'mismatch'\nsymptom = 'value'", "Did you mean values"),
    ],
)
def test_mistakes_name_the_file(tmp_path, entry, message):
    with pytest.raises(UsageError, match=rf"known\.toml.*{message}"):
        listing(tmp_path, entry, "v9.1")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(*[st.text("onxrutimev19.@<>=*,:[ ", max_size=14)] * 3)
def test_any_entry_matches_or_is_refused_clearly(tmp_path_factory, case, toolchain, variant):
    entry = f"case = '{case}'\ntoolchain = '{toolchain}'\nvariant = '{variant}'"
    with contextlib.suppress(UsageError):
        found = listing(tmp_path_factory.getbasetemp(), entry, "onnxruntime@1.19.0", case="zzz")
        assert found is None or set(case) & set("*[")


def test_accepting_then_fixing(sdkdiff, models, tmp_path):
    (tmp_path / "known.toml").write_text("# Keep this comment.\n")
    flags = ["--cases", models, "--known", "known.toml", "--out", "out"]
    assert sdkdiff("compare", GOOD, BAD, *flags).returncode == 1
    assert "Added 1 issue" in sdkdiff("accept", "out", "--known", "known.toml", "--reason", "reported").stdout
    assert "no new failure" in sdkdiff("accept", "out", "--known", "known.toml").stdout
    assert (tmp_path / "known.toml").read_text().startswith("# Keep this comment.\n")
    assert sdkdiff("compare", GOOD, BAD, *flags).returncode == 0
    assert column(tmp_path / "out/changes.csv", "known") == {
        "abs": "false",
        "relu": "false",
        "sigmoid": "false",
        "tanh": "true",
    }

    (tmp_path / "known.toml").write_text("[[issue]]\ncase = 'tanh'\ntoolchain = 'planted@1.10'\n")
    done = sdkdiff("compare", f"{GOOD}@1.9", GOOD, *flags)
    assert (done.returncode, "tanh on" in done.stdout, "no longer fails" in done.stdout) == (0, True, True)
