"""REPORT.md: a message to the vendor, ready to paste. All text that reaches here has been scrubbed."""

import math
import re
from collections.abc import Iterator

import numpy as np
import onnx

from sdkdiff._bundle.findings import Findings
from sdkdiff._bundle.packing import CHECKSUMS_FILE, MANIFEST_FILE, Manifest, Side
from sdkdiff._bundle.reproducer import Reproducer
from sdkdiff._bundle.script import SCRIPT_FILE, Script
from sdkdiff._bundle.shipped_driver import ARTEFACT_FOLDER, DRIVER_FOLDER, PREPARED_MODEL
from sdkdiff._cases.archive import BUNDLE_CASE
from sdkdiff._check.discrepancy import comparable, error_of
from sdkdiff._core.status import Status, Worse
from sdkdiff._graph.edit import keep_only
from sdkdiff._graph.model import AnyModel, Model
from sdkdiff._report.formats import ACCURACY_HEADINGS, TextTable, accuracy_cells, counted, shorten
from sdkdiff._report.markdown import code_block, escape, table

REPORT_FILE = "REPORT.md"
_MOST_VALUES_PRINTED = 100
_MOST_MODEL_LINES = 120
_WRONG_VALUES_SHOWN = 5
_REPEATED = re.compile(r"\[([^\s,\[\]]+)(?:, \1){7,}\]")
_MOST_NODES_NAMED = 8
_HEADLINES = {
    Status.MISMATCH: "wrong result from",
    Status.CRASH: "crash on",
    Status.ERROR: "error on",
    Status.TIMEOUT: "hang on",
    Status.UNSUPPORTED: "no support for",
}
_HEADLINES_BESIDE_A = {
    Worse.VALUES: "less accurate result from",
    Worse.TASK: "lower task score from",
    Worse.OFFLOAD: "no longer offloads",
    Worse.LATENCY: "slower on",
    Worse.MEMORY: "more memory for",
    Worse.COMPILE_TIME: "slower to compile",
    Worse.SIZE: "larger artefact for",
}


def report_text(manifest: Manifest, reproducer: Reproducer, findings: Findings, script: Script) -> str:
    blocks = [
        *_opening(manifest, reproducer, findings),
        *_symptom(manifest, reproducer),
        *_reproduction(manifest, script, f"{BUNDLE_CASE}/{reproducer.case.model.file_name}"),
        "## Model",
        _provenance(manifest),
        code_block(_model_text(reproducer.case.model), "text"),
        *_inputs(reproducer),
        *_environment(manifest),
        *_files(reproducer, script),
    ]
    return "\n\n".join(blocks) + "\n"


def _opening(manifest: Manifest, reproducer: Reproducer, findings: Findings) -> Iterator[str]:
    a, b, index = manifest.a, manifest.b, reproducer.case.model.index
    operators = {label: node.op_type for label, node in zip(index.labels, index.nodes, strict=True)}
    nodes = [node for node in findings.nodes if node in operators][:_MOST_NODES_NAMED]
    subject = " + ".join(operators[node] for node in nodes) or f"a model of {counted(len(operators), 'node')}"
    what = _HEADLINES_BESIDE_A[manifest.worse[0]] if manifest.worse else _HEADLINES.get(b.status, b.status)
    title = escape(f"{_base(b)}: {what} {subject}")
    if manifest.emulated:
        yield f"# EMULATED, not a result of the real SDK. {title}"
        yield "sdkdiff's emulation of this SDK produced these results. Check them on the real SDK first."
    else:
        yield f"# {title}"
    if not manifest.verified:
        yield "**Unverified:** the outputs were recorded elsewhere, and the model was not run again for this report."
    facts = {
        "Worse on" if manifest.worse else "Fails on": b.label,
        "Better on" if manifest.worse else "Passes on": a.label if a and (manifest.worse or a.status.passing) else "",
        "First bad version": findings.first_bad and f"{findings.first_bad} (last good: {findings.last_good})",
        "Layer": ", ".join(f"{operators[node]} {node}" for node in nodes) or "not narrowed down",
        "Pattern": findings.pattern if b.status is Status.MISMATCH or manifest.worse else "",
        "Cause": findings.cause if not findings.cause.endswith(subject) else "",
        "Workaround": workaround_text(manifest),
    }
    yield "\n".join(f"- **{name}:** {escape(text)}" for name, text in facts.items() if text)


def workaround_text(manifest: Manifest) -> str:
    if not (found := manifest.workaround):
        return "none found"
    options = ", ".join(f"{key}={value}" for key, value in found.options.items())
    if found.cures_original:
        return f"{options} (checked on this model and on the reporter's original)"
    return f"{options} (works only for this model: on the reporter's original it was tried and is not enough)"


def _symptom(manifest: Manifest, reproducer: Reproducer) -> Iterator[str]:
    yield "## Symptom"
    if failure := reproducer.b.outcome.failure:
        yield escape(f"The run ends with status {failure.status}, at the {failure.stage} stage:")
        yield code_block(manifest.b.reason, "text")
        return
    of_an_output = reproducer.b.verdict.output and not manifest.worse
    yield escape(f"Output {manifest.b.reason.rstrip('.')}." if of_an_output else manifest.b.reason)
    sides = [(manifest.a, reproducer.a), (manifest.b, reproducer.b)]
    rows = [
        [_base(side) if _bases_differ(manifest) else side.label, side.status, *accuracy_cells(checked.verdict.metrics)]
        for side, checked in sides
        if side and checked and checked.verdict.metrics
    ]
    footnote = f"The percentages are the share of output elements within each margin of {manifest.reference}."
    if manifest.b.status is Status.MISMATCH and "noise" in manifest.b.reason:
        footnote += " The noise budget is how far ideal rounding at this precision could be off on these inputs."
    if rows and not manifest.cost_limit:
        yield table(TextTable("", ["toolchain", "status", *ACCURACY_HEADINGS], rows, 2, footnote))
    if not manifest.worse or Worse.VALUES in manifest.worse:
        yield from _wrong_values(reproducer)


def _wrong_values(reproducer: Reproducer) -> Iterator[str]:
    name = reproducer.b.verdict.output
    pairs = comparable(reproducer.b.outcome.outputs, reproducer.case.expected, name)
    if not pairs:
        return
    errors = [
        np.where(np.isfinite(got * 1.0) == np.isfinite(want * 1.0), np.abs(error_of(got, want)), np.inf)
        for got, want in pairs
    ]
    number = int(np.argmax([error.max() for error in errors]))
    (got, want), error = pairs[number], errors[number].ravel()
    worst = sorted(
        at
        for at in np.argsort(-error, kind="stable")[:_WRONG_VALUES_SHOWN]
        if error[at] > error.max() / 4 or error[at] == np.inf
    )
    rows = [
        [
            f"{name}{list(map(int, np.unravel_index(at, want.shape)))}",
            *(f"{float(side.flat[at]):.7g}" for side in (want, got)),
        ]
        for at in worst
    ]
    if rows:
        yield f"The largest errors in sample {number}:" if len(pairs) > 1 else "The largest errors:"
        yield table(TextTable("", ["element", "expected", "actual"], rows))


def _reproduction(manifest: Manifest, script: Script, model: str) -> Iterator[str]:
    yield "## To reproduce"
    if not script.files:
        shown = "where the nodes run" if Worse.OFFLOAD in manifest.worse else "the outputs"
        shown = f"the {manifest.worse[0]}" if manifest.cost_limit else shown
        yield f"Compile `{model}` with both releases, run it on `inputs/`, and compare {shown}. Or:"
        yield code_block("sdkdiff replay BUNDLE.zip    # exits 1 when the fault shows, 0 when it does not", "sh")
    elif script.install:
        install = "\n".join(script.install)
        yield "Unpack the zip, and in its folder run:"
        command = f"python {SCRIPT_FILE} PYTHON_OF_A" if manifest.cost_limit else f"python {SCRIPT_FILE}"
        yield code_block(f"{install}\n{command}    # exits 1 when the fault shows, 0 when it does not", "sh")
    else:
        calibration = ", calibrating on `calibration/`" if _calibrates(manifest.b) else ""
        yield f"Unpack the zip. Compile `{model}`{calibration}, run it on `inputs/`, and check the result:"
        yield code_block(f"python {SCRIPT_FILE} OUTPUT.npy    # or .npz or .raw; exits 1 when the fault shows", "sh")
    if {"python", "image"} & set(manifest.b.withheld):
        yield "The failure was seen in an installation of the reporter's own, which may differ from the public build."


def _calibrates(side: Side) -> bool:
    return side.emulated or str(side.options.get("precision", "")).startswith("int")


def _provenance(manifest: Manifest) -> str:
    size = "Reduced automatically from a larger case" if manifest.reduced else "The whole model, not reduced"
    values = "include real ones" if manifest.real_values else "are made up"
    names = "partly replaced" if manifest.real_names else "replaced"
    return f"{size}. Its weights and inputs {values}, and its names are {names}."


def _model_text(model: AnyModel) -> str:
    proto = model.copy()
    big = [tensor for tensor in proto.graph.initializer if math.prod(tensor.dims) > _MOST_VALUES_PRINTED]
    notes = [f"# {tensor.name}: {list(tensor.dims)}, values in {BUNDLE_CASE}/{model.file_name}" for tensor in big]
    keep_only(proto.graph.initializer, lambda tensor: math.prod(tensor.dims) <= _MOST_VALUES_PRINTED)
    text = onnx.printer.to_text(proto).replace("}, ", "},\n    ")
    text = _REPEATED.sub(lambda found: f"[{found[0].count(',') + 1} x {found[1]}]", text)
    notes += [] if isinstance(model, Model) else ["# These are TFLite's operators and options, in ONNX's notation."]
    lines = [shorten(line.rstrip(), 2000) for line in (*text.splitlines(), *notes)]
    more = len(lines) - _MOST_MODEL_LINES
    return "\n".join([*lines[:_MOST_MODEL_LINES], f"# and {more} more lines"] if more > 0 else lines)


def _inputs(reproducer: Reproducer) -> Iterator[str]:
    first, *others = reproducer.case.flattened.inputs
    if sequences := reproducer.case.sequences:
        fed = ", ".join(f"{output} to {name}" for name, output in sequences.links.items()) or "inside the runtime"
        yield f"It takes the {counted(1 + len(others), 'step')} in `inputs/`, with the state fed back ({fed})."
    if not others and 0 < sum(array.size for array in first.values()) <= _MOST_VALUES_PRINTED:
        yield "Input, in row-major order:"
        yield code_block(
            "\n".join(f"{name} = [{', '.join(map(str, array.flat))}]" for name, array in first.items()), "text"
        )


def _environment(manifest: Manifest) -> Iterator[str]:
    yield "## Environment"
    rows = [
        [side.label.partition(":")[0], side.status, side.version or "not known", _options_text(side)]
        for side in (manifest.a, manifest.b)
        if side
    ]
    yield table(TextTable("", ["toolchain", "status", "SDK version", "options"], rows, text_columns=4))
    where = "Made on" if not manifest.verified else "Run on"
    yield escape(f"{where} {manifest.os}, {manifest.cpu}, with sdkdiff {manifest.sdkdiff}.")


def _options_text(side: Side) -> str:
    shown = {key: ",".join(value) if isinstance(value, list | tuple) else value for key, value in side.options.items()}
    options = ", ".join(f"{key}={value}" for key, value in shown.items() if value != "")
    return "; ".join(filter(None, [options, f"withheld: {', '.join(side.withheld)}" if side.withheld else ""]))


def _files(reproducer: Reproducer, script: Script) -> Iterator[str]:
    yield "## Files"
    has_artefact = any(name.startswith(f"{ARTEFACT_FOLDER}/") for name in script.files)
    files = {
        "`case/`": "the model, with its inputs and expected outputs as `.pb` tensors",
        **{
            f"`{name}`": "the model as the SDK was given it" for name in script.files if name.startswith(PREPARED_MODEL)
        },
        f"`{DRIVER_FOLDER}/`": f"the code through which `{SCRIPT_FILE}` calls the SDK" if script.install else "",
        f"`{ARTEFACT_FOLDER}/`": "what the other release compiled" if has_artefact else "",
        "`inputs/`, `calibration/`, `expected/`": "one `.npz` file per sample, keyed by tensor name",
        "`actual/`": "the outputs of the release at fault, likewise" if reproducer.b.outcome.outputs else "",
        "`logs/`": "what each toolchain printed, without times and paths",
        f"`{MANIFEST_FILE}`, `{CHECKSUMS_FILE}`": "versions, options and checksums, which `sdkdiff replay` reads",
    }
    yield "\n".join(f"- {names}: {meaning}" for names, meaning in files.items() if meaning)


def _base(side: Side) -> str:
    return side.toolchain.partition(":")[0].replace("@", " ")


def _bases_differ(manifest: Manifest) -> bool:
    return manifest.a is None or _base(manifest.a) != _base(manifest.b)
