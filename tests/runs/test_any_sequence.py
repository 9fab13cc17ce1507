"""Whatever has happened before, a run gives the verdict that it would with no cache."""

import contextlib
import dataclasses
import os
import re
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from sdkdiff._cases import sample_set
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._core.cache import Cache
from sdkdiff._runs.accept import accept
from sdkdiff._runs.tables import Tables
from tests.helpers import save_model
from tests.runs.support import run_of, scripted, two_node_model
from tests.runs.test_streaming import long_case, rows, sdk


class Nightly(RuleBasedStateMachine):
    """B's faults come with its release, which is in its name, or strike for one run, as outages and glitches do."""

    def __init__(self, uncached, caching):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.uncached, self.caching = uncached, caching
        self.known, self.release = self.folder / "known.toml", "right"
        self.known.write_text("")
        self.edit_the_model("Tanh")

    def teardown(self):
        shutil.rmtree(self.folder)

    def compare(self, checker, *first):
        script = self.folder / "script"
        script.write_text(" ".join([*first, self.release]))
        sides = [scripted(), scripted(f"does={self.release},script={script}")]
        run = run_of(checker, sides, self.folder / "model.onnx", known=self.known)
        self.happened = script.read_text().split() == [self.release]
        return run

    def verdict(self, run):
        return run.exit_code, Tables(run).changes[["status_a", "status_b", "change", "known"]].to_numpy().tolist()

    @rule(operator=st.sampled_from(["Tanh", "Sigmoid"]))
    def edit_the_model(self, operator):
        save_model(two_node_model(operator), self.folder / "model.onnx")

    @rule(release=st.sampled_from(["right", "right", "slightly-off", "zeros", "error"]))
    def upgrade(self, release):
        self.release = release

    @rule()
    def run(self):
        assert self.verdict(self.compare(self.caching)) == self.verdict(self.compare(self.uncached))

    @rule()
    def run_in_an_outage(self):
        run = self.compare(self.caching, "outage")
        assert not self.happened or run.exit_code != 0 or run.steps[1].run.known
        self.run()

    @rule(repeat=st.sampled_from([1, 2]))
    def run_with_a_glitch(self, repeat):
        view = self.caching.with_policy(self.caching.settings.policy)
        view.settings = dataclasses.replace(view.settings, repeat=repeat)
        run = self.compare(view, "nan")
        assert not self.happened or not run.steps[1].run.status.passing
        self.run()

    @rule(writes=st.integers(0, 3))
    def kill_a_run(self, writes):
        with dying_after(writes):
            self.compare(self.caching)
        self.run()

    @rule(every=st.integers(1, 3))
    def damage_the_cache(self, every):
        damage_the_cache(every)

    @rule()
    def accept_the_failure(self):
        accept(self.compare(self.caching), self.known, "", "")
        assert self.compare(self.caching).exit_code == 0


class LongNightly(RuleBasedStateMachine):
    """The same for a long set, whose faults may strike some samples, or only a process that has lived long enough."""

    FAULTS = ("", "dies_at=45", "tires_at=50", "does=scale,by=2,on=31", "does=scale,by=nan,on=31")

    def __init__(self, uncached, caching):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.uncached, self.caching = uncached, caching
        self.known, self.fault, self.count = self.folder / "known.toml", "", 60
        self.known.write_text("")

    def teardown(self):
        shutil.rmtree(self.folder)

    def compare(self, checker, fault=None):
        case = long_case(rows(self.count), calibration=({"x": rows(1)[0]},))
        return run_of(checker, [sdk(), sdk(self.fault if fault is None else fault)], case, known=self.known)

    @rule(fault=st.sampled_from(FAULTS))
    def upgrade(self, fault):
        self.fault = fault
        self.run()

    @rule(count=st.sampled_from([40, 60, 70]))
    def change_the_set(self, count):
        self.count = count
        self.run()

    @rule()
    def run(self):
        cached, fresh = (self.compare(checker) for checker in (self.caching, self.uncached))
        assert (cached.answer, cached.steps[1].change) == (fresh.answer, fresh.steps[1].change)

    @rule(fault=st.sampled_from(FAULTS), writes=st.integers(2, 9))
    def kill_a_run_and_resume(self, fault, writes):
        self.fault = fault
        with dying_after(writes):
            self.compare(self.caching)
        self.run()

    @rule(every=st.integers(2, 4))
    def damage_the_cache(self, every):
        damage_the_cache(every)
        self.run()

    @rule()
    def accept_the_failure_and_no_more(self):
        accept(self.compare(self.caching), self.known, "", "")
        assert self.compare(self.caching).exit_code == 0
        if "on=31" in self.fault:
            self.known.write_text(re.sub(r"toolchain = .*", "", self.known.read_text()))
            assert self.compare(self.caching, f"{self.fault}+32").exit_code == 1


@contextlib.contextmanager
def dying_after(writes):
    """The run dies before one of its writes to the cache."""
    put, left = Cache.put, iter(range(writes))

    def dying(cache, key, value):
        if next(left, None) is None:
            raise KeyboardInterrupt
        put(cache, key, value)

    with mock.patch.object(Cache, "put", dying), contextlib.suppress(KeyboardInterrupt):
        yield


def damage_the_cache(every):
    for path in sorted(Path(os.environ["SDKDIFF_HOME"]).glob("cache/*"))[::every]:
        path.write_bytes(path.read_bytes()[:-1])


@pytest.mark.parametrize(
    ("machine", "examples"),
    [
        (Nightly, 5),
        (LongNightly, 3),
        pytest.param(Nightly, 60, marks=pytest.mark.slow),
        pytest.param(LongNightly, 15, marks=pytest.mark.slow),
    ],
)
def test_any_sequence_of_mishaps(checker, tmp_path, monkeypatch, machine, examples):
    monkeypatch.setattr(sample_set, "_MANY_BYTES", 1000)
    monkeypatch.setenv("SDKDIFF_HOME", str(tmp_path))
    rules = settings(derandomize=True, deadline=None, database=None, max_examples=examples, stateful_step_count=12)
    with Checker(Settings()) as caching:
        run_state_machine_as_test(lambda: machine(checker, caching), settings=rules)
