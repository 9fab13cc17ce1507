"""Compiling a plan on B, and finding out what it cost."""

import dataclasses
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from sdkdiff._cases.case import Case
from sdkdiff._check.accuracy_goal import Quality, Yardstick, allowed_drop, quality_of
from sdkdiff._check.observation import Observation, observe
from sdkdiff._check.offload import offload_of
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.numerics import Precision
from sdkdiff._core.outcome import Outcome
from sdkdiff._repair.recovery.ladder import work_by_label
from sdkdiff._repair.recovery.record import TrialBuild
from sdkdiff._repair.result import RecipeStep
from sdkdiff._toolchains.options import OptionValue, option_text
from sdkdiff._toolchains.toolchain import Toolchain
from sdkdiff._verdict.operators import computing_nodes
from sdkdiff._verdict.tasks.marks import Marks

_ARITHMETIC = ("Add", "Div", "Mul", "Sub")
_PATIENCE, _LEAST_PATIENCE = 10, 30.0
"""Times the longest ordinary compile, and in seconds."""
_MOST_OFFLOAD_LOST = 0.02
"""As a share of the work. A layer that has no wide kernel goes to the host, where it is right and slow."""


@dataclass(frozen=True, eq=False)
class RecoveryPlan:
    case: Case
    """With all its samples, and with the rewrites made."""
    steps: tuple[RecipeStep, ...] = ()
    settings: Mapping[str, OptionValue] = field(default_factory=dict)
    wide: frozenset[str] = frozenset()
    """Nodes, by their first outputs, and inputs of the model."""

    def options(self, b: Toolchain) -> dict[str, OptionValue]:
        index, option = self.case.model.index, b.profile.diagnosis.widen_nodes
        names = [name for name in self.case.model.input_names if name in self.wide]
        for node in (node for node in index.nodes if node.output[0] in self.wide):
            if b.profile.diagnosis.widening.constants and node.op_type in _ARITHMETIC:
                names += [name for name in node.input if name in index.constants]
            names += filter(None, node.output)
        own = listed if isinstance(listed := b.options.get(option), tuple) else ()
        return {**self.settings, **({option: tuple(dict.fromkeys((*own, *names)))} if names else {})}

    def on(self, samples: Case) -> Case:
        return dataclasses.replace(samples, model=self.case.model, encodings=self.case.encodings, tflite=None)

    @property
    def text(self) -> str:
        words = [step.rewrite for step in self.steps]
        words += [f"{name}={option_text(value)}" for name, value in self.settings.items()]
        words += [f"widen {len(self.wide)}"] if self.wide else []
        return ", ".join(dict.fromkeys(words)) or "as given"


class Trials:
    """No plan is compiled twice for the same samples."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        self._builds: dict[tuple[Yardstick, str, str], TrialBuild] = {}
        self._longest = 0.0

    def build(self, plan: RecoveryPlan, samples: Yardstick, *, is_a_long_shot: bool = False) -> TrialBuild:
        """A long shot gets less time: RKNN's mmse can take a hundred times as long as the compile that it replaces."""
        b = self._oracle.b.with_options(plan.options(self._oracle.b))
        key = (samples, plan.case.model.digest, b.name)
        if key not in self._builds:
            case, start = plan.on(samples.case), time.monotonic()
            patience = max(_PATIENCE * self._longest, _LEAST_PATIENCE) if is_a_long_shot else math.inf
            outcome = self._oracle.run(b, case, within=patience)
            if not is_a_long_shot:
                self._longest = max(self._longest, time.monotonic() - start)
            self._builds[key] = self._costed(plan, case, b, outcome, samples.measure(b, outcome))
        return self._builds[key]

    def sign_off(self, plan: RecoveryPlan, in_float: Marks | None) -> tuple[TrialBuild, Observation]:
        """As `compare` will see the case folder: on all the samples, whole and layer-wise, and beside A."""
        oracle, options = self._oracle, plan.options(self._oracle.b)
        case, b = with_options(plan.case, table_for(oracle.b, plan.case), options), oracle.b.with_options(options)
        a = oracle.a if oracle.a and oracle.a.profile.takes_any_model else None
        if a:  # What the case sets is no longer swept.
            swept = options.keys() & oracle.variant.values.keys() & a.typed.keys()
            a = a.with_options({name: options[name] for name in swept}).for_case(case.options)
        seen = observe(oracle.checker, a, b, case, strict=oracle.seen.strict)
        oracle.progress.add(seen.b.runs)
        quality = quality_of(seen.b, in_float, allowed_drop(case))
        if seen.regressed and not quality.miss:
            quality = dataclasses.replace(quality, miss=f"B is worse than A: {seen.reason}")
        return self._costed(plan, seen.case, b, seen.b.outcome, quality), seen

    def _costed(self, plan: RecoveryPlan, case: Case, b: Toolchain, outcome: Outcome, quality: Quality) -> TrialBuild:
        if outcome.failure:
            return TrialBuild(plan.text, quality)
        before, now = self._oracle.seen.b.offload, offload_of(b, case, outcome)
        if before and now and now.share < before.share - _MOST_OFFLOAD_LOST:
            miss = f"{now.share:.0%} of the work is offloaded, down from {before.share:.0%}"
            quality = dataclasses.replace(quality, miss=miss, error=math.inf)
        index, usual = case.model.index, self._oracle.seen.b.outcome.numerics.precision
        nodes = sorted(computing_nodes(index))
        widened = [
            label
            for label in (index.labels[node] for node in nodes)
            if label in outcome.widened or (_is_offloaded(outcome, label) and _is_finer(outcome, label, usual))
        ]
        asked = [index.labels[node] for node in nodes if index.nodes[node].output[0] in plan.wide]
        is_confirmed = bool(widened) or b.profile.diagnosis.widening.is_reported or not asked
        widened, amounts = widened if is_confirmed else asked, work_by_label(case)
        work = sum(amounts.get(label, 0) for label in set(widened)) / (sum(amounts.values()) or 1)
        return TrialBuild(plan.text, quality, tuple(widened), work, is_confirmed, outcome.estimates.get("cycles"))


def _is_finer(outcome: Outcome, label: str, usual: Precision) -> bool:
    return usual.coarser_than(outcome.numerics.precision_of(label))


def _is_offloaded(outcome: Outcome, label: str) -> bool:
    """A node that the host computes in float was not widened."""
    return label not in outcome.placement or outcome.placement[label].offloaded or not outcome.offloaded_share


def table_for(b: Toolchain, case: Case) -> str:
    """The name under `[options]` that other releases, and other installs of the SDK, read too."""
    names = b.profile.known_as
    return names[-1] if names[-1] in case.options else names[0]


def with_options(case: Case, table: str, options: Mapping[str, OptionValue]) -> Case:
    if not options:
        return case
    written = {name: list(value) if isinstance(value, tuple) else value for name, value in options.items()}
    tables = {**case.options, table: {**case.options.get(table, {}), **written}}
    return dataclasses.replace(case, options=tables, recording=None)
