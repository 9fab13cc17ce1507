"""`junit.xml`: one test per comparison, failing exactly where the exit code does."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from sdkdiff._check.costs.records import Cost, CostSource, Unit
from sdkdiff._report.formats import printable
from sdkdiff._runs.decision import Decision, ResultAsTest, RunStep, result_of
from sdkdiff._runs.run import Run, ShipAnswer

_TAGS = {
    ResultAsTest.FAILED: "failure",
    ResultAsTest.ERROR: "error",
    ResultAsTest.EXPECTED_FAILURE: "skipped",
    ResultAsTest.SKIPPED: "skipped",
}


def junit_xml(run: Run) -> bytes:
    suites: dict[str, list[tuple[RunStep, Decision]]] = defaultdict(list)
    for step, decision in run.decided:
        suites[" to ".join(run.side(side).label for side in step.sides)].append((step, decision))
    root = ElementTree.Element("testsuites", name="sdkdiff")
    total: Counter[str] = Counter()
    for name, decided in suites.items():
        steps = [step for step, _ in decided]
        suite = ElementTree.SubElement(root, "testsuite", name=printable(name), time=_time(steps))
        counts = Counter(_add_test(suite, *item) for item in decided)
        suite.attrib.update(_totals(counts), skipped=str(counts["skipped"]))
        total += counts
    if run.answer is ShipAnswer.CANNOT_TELL and not total["error"]:
        suite = ElementTree.SubElement(root, "testsuite", _totals(Counter(["error"])), name="sdkdiff", time="0")
        test = ElementTree.SubElement(suite, "testcase", classname="sdkdiff", name="something was compared", time="0")
        ElementTree.SubElement(test, "error", message=run.header.stopped or "no case could be compared")
        total["error"] += 1
    root.attrib.update(_totals(total))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _add_test(suite: ElementTree.Element, step: RunStep, decision: Decision) -> str:
    name = f"{step.case.name}[{step.run.variant}]" if step.run.variant else step.case.name
    test = ElementTree.SubElement(
        suite, "testcase", classname=suite.attrib["name"], name=printable(name), time=_time([step])
    )
    result, message = result_of(step, decision)
    if tag := _TAGS.get(result, ""):
        ElementTree.SubElement(test, tag, message=printable(message)).text = printable(message)
    return tag


def _time(steps: Sequence[RunStep]) -> str:
    """B's latency, which CI servers plot over builds. They cannot label an estimate, so it is left out."""
    figures = filter(None, (step.costs.figure(Cost.LATENCY) for step in steps))
    seconds = sum(
        figure.b for figure in figures if figure.unit is Unit.SECONDS and figure.source is not CostSource.ESTIMATED
    )
    return f"{seconds:.6f}" if seconds else "0"


def _totals(counts: Counter[str]) -> dict[str, str]:
    return {"tests": str(counts.total()), "failures": str(counts["failure"]), "errors": str(counts["error"])}
