"""Turning cases into pytest items: one per case and variant."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from sdkdiff._cases.case import CaseRef
from sdkdiff._cases.discover import cases_in_folder, find_cases
from sdkdiff._cases.location import MODEL_SUFFIXES
from sdkdiff._check.asked import check_tolerances, checker_settings, cost_limits
from sdkdiff._check.checker import Checker
from sdkdiff._core.errors import UsageError
from sdkdiff._core.settings import REPORT, SETTINGS, UserSettings
from sdkdiff._pytest_plugin import PREFIX
from sdkdiff._runs.decision import ResultAsTest, decide, result_of, steps_of
from sdkdiff._runs.known import KnownIssues
from sdkdiff._runs.measuring import CostWork
from sdkdiff._runs.plan import Group, Plan
from sdkdiff._runs.work import CaseWork
from sdkdiff._toolchains.pool import PoolClosed


class CaseCollection:
    def __init__(self, config: pytest.Config) -> None:
        with _reported_as_usage():
            asked = UserSettings.of(PREFIX, **{name: config.getoption(f"sdkdiff_{name}") for name in SETTINGS})
            _refuse_what_tests_cannot_do(asked, config)
            self.group = Group.of(config.getoption("sdkdiff"), asked.vary)
            self.known = KnownIssues(asked.known)
            self.known.check_options(Plan((self.group,)))
            self.cost_limits = cost_limits(asked, f"{PREFIX}measure")
            self._extra = find_cases(asked.cases, asked) if asked.cases else []
            self.checker = Checker(checker_settings(asked))
        self.asked = asked
        self.cases_in = functools.cache(functools.partial(cases_in_folder, options=asked))
        config.add_cleanup(self.checker.close)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if file_path.suffix.lower() not in MODEL_SUFFIXES:
            return None
        return CaseFile.from_parent(parent, path=file_path, collection=self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        items.extend(item for ref in self._extra for item in self.items(session, ref))
        with _reported_as_usage():
            check_tolerances(self.asked, (item.work.ref for item in items if isinstance(item, CaseItem)))

    def items(self, parent: pytest.Collector, ref: CaseRef) -> Iterator["CaseItem"]:
        for variant in self.group.variants:
            name = f"{ref.name}[{variant.name}]" if variant.name else ref.name
            plan = Plan((dataclasses.replace(self.group, variants=(variant,)),))
            work = CaseWork(plan, 0, ref, strict=self.asked.strict)
            yield CaseItem.from_parent(parent, name=name, work=work, collection=self)


@contextlib.contextmanager
def _reported_as_usage() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(f"sdkdiff: {error}") from error


def _refuse_what_tests_cannot_do(asked: UserSettings, config: pytest.Config) -> None:
    if flags := asked.words(REPORT):
        raise UsageError(f"pytest writes no report for {flags[0]} to add to. Give it to `sdkdiff compare`.")
    if asked.measure and config.getoption("numprocesses", 0):
        raise UsageError(f"{PREFIX}measure needs the machine to itself. Leave out -n.")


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
        self.work = work
        self._collection = collection

    def runtest(self) -> None:
        try:
            self._check()
        except PoolClosed:
            pytest.fail("not finished: --sdkdiff-time-limit was reached", pytrace=False)

    def _check(self) -> None:
        plan = self.work.plan
        try:
            record = self._collection.known.applied_to(self.work(self._collection.checker).record, plan)
        except UsageError as error:
            pytest.fail(str(error), pytrace=False)
        if limits := self._collection.cost_limits:
            record = CostWork(plan, self.work.ref, record, limits, len(self.session.items))(self._collection.checker)
        *_, step = steps_of(record, plan.sides)
        result, message = result_of(step, decide(step))
        if result in (ResultAsTest.FAILED, ResultAsTest.ERROR):
            pytest.fail(f"{' -> '.join(side.label for side in plan.sides)}: {message}", pytrace=False)
        if result is ResultAsTest.EXPECTED_FAILURE:
            pytest.xfail(message)
        if result is ResultAsTest.SKIPPED:
            pytest.skip(message)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
