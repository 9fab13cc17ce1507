"""Turning cases into pytest items: one per case and variant."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from sdkdiff._cases.case import CaseRef
from sdkdiff._cases.discover import cases_in_folder, find_cases
from sdkdiff._cases.location import MODEL_SUFFIXES
from sdkdiff._cases.settings import InputOptions
from sdkdiff._check.checker import Checker, Settings
from sdkdiff._check.costs.limits import CostLimits
from sdkdiff._core.errors import UsageError
from sdkdiff._pytest_plugin import INPUT_FLAGS
from sdkdiff._runs.as_tests import Result, result_of
from sdkdiff._runs.decision import decide
from sdkdiff._runs.known import KnownIssues
from sdkdiff._runs.measuring import CostWork
from sdkdiff._runs.plan import Group, Plan
from sdkdiff._runs.steps import steps_of
from sdkdiff._runs.work import CaseWork
from sdkdiff._toolchains.pool import PoolClosed


class CaseCollection:
    def __init__(self, config: pytest.Config) -> None:
        known = config.getoption("sdkdiff_known")
        arguments = config.getoption("sdkdiff_cases")
        names = [flag.replace("-", "_") for flag in INPUT_FLAGS]
        options = InputOptions(**{name: config.getoption(f"sdkdiff_{name}") for name in names})
        self.cases_in = functools.cache(functools.partial(cases_in_folder, options=options))
        try:
            self.group = Group.of(config.getoption("sdkdiff"))
            self.known = KnownIssues(Path(known) if known else None)
            self.known.check_options(Plan((self.group,)))
            self.cost_limits = _cost_limits(config)
            self._extra = find_cases(arguments, options) if arguments else []
            self.checker = Checker(Settings(time_limit=config.getoption("sdkdiff_time_limit")))
        except UsageError as error:
            raise pytest.UsageError(f"sdkdiff: {error}") from error
        self._strict = config.getoption("sdkdiff_strict")
        config.add_cleanup(self.checker.close)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if file_path.suffix.lower() not in MODEL_SUFFIXES:
            return None
        return CaseFile.from_parent(parent, path=file_path, collection=self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        items.extend(item for ref in self._extra for item in self.items(session, ref))

    def items(self, parent: pytest.Collector, ref: CaseRef) -> Iterator["CaseItem"]:
        for variant in self.group.variants:
            name = f"{ref.name}[{variant.name}]" if variant.name else ref.name
            plan = Plan((dataclasses.replace(self.group, variants=(variant,)),))
            work = CaseWork(plan, 0, ref, strict=self._strict)
            yield CaseItem.from_parent(parent, name=name, work=work, collection=self)


def _cost_limits(config: pytest.Config) -> CostLimits | None:
    typed, measuring = config.getoption("sdkdiff_cost_limit"), config.getoption("sdkdiff_measure")
    if typed and not measuring:
        raise UsageError("--sdkdiff-cost-limit does nothing unless costs are measured. Add --sdkdiff-measure.")
    if measuring and config.getoption("numprocesses", 0):
        raise UsageError("--sdkdiff-measure needs the machine to itself. Leave out -n.")
    return CostLimits.typed(typed) if measuring else None


class CaseFile(pytest.File):
    def __init__(self, *, collection: CaseCollection, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._collection = collection

    def collect(self) -> Iterator["CaseItem"]:
        # A source model, or the .tflite form of an ONNX model, is part of another case.
        if ref := self._collection.cases_in(self.path.parent).get(self.path):
            yield from self._collection.items(self, ref)


class CaseItem(pytest.Item):
    def __init__(self, *, work: CaseWork, collection: CaseCollection, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._work = work
        self._collection = collection

    def runtest(self) -> None:
        try:
            self._check()
        except PoolClosed:
            pytest.fail("not finished: --sdkdiff-time-limit was reached", pytrace=False)

    def _check(self) -> None:
        plan = self._work.plan
        try:
            record = self._collection.known.applied_to(self._work(self._collection.checker).record, plan)
        except UsageError as error:
            pytest.fail(str(error), pytrace=False)
        if limits := self._collection.cost_limits:
            record = CostWork(plan, self._work.ref, record, limits, len(self.session.items))(self._collection.checker)
        *_, step = steps_of(record, plan.sides)
        result, message = result_of(step, decide(step))
        if result in (Result.FAILED, Result.ERROR):
            pytest.fail(f"{' -> '.join(side.label for side in plan.sides)}: {message}", pytrace=False)
        if result is Result.EXPECTED_FAILURE:
            pytest.xfail(message)
        if result is Result.SKIPPED:
            pytest.skip(message)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
