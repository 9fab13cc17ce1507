"""Every file of a bundle. Nothing here reads a clock, so the same failure gives the same bytes."""

import dataclasses
import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version

import onnx

from sdkdiff._bundle.anonymise import new_names
from sdkdiff._bundle.consent import Consent, audit
from sdkdiff._bundle.disclosure import Disclosure, disclose, private_words
from sdkdiff._bundle.findings import Findings
from sdkdiff._bundle.packing import BUNDLE_FORMAT, FORMAT_OF_ONE_SIDE, MANIFEST_FILE, Manifest, Side, Workaround
from sdkdiff._bundle.report import REPORT_FILE, report_text
from sdkdiff._bundle.reproducer import Reproducer
from sdkdiff._bundle.script import checked_script, timing_script
from sdkdiff._bundle.scrub import Scrubber, is_distinctive
from sdkdiff._cases.archive import BUNDLE_CASE
from sdkdiff._cases.arrays import npz_bytes
from sdkdiff._cases.write import case_files
from sdkdiff._check.checked import Checked
from sdkdiff._check.checker import Checker
from sdkdiff._check.observation import run_unjudged
from sdkdiff._check.oracle import Oracle
from sdkdiff._core.machine import cpu_description
from sdkdiff._core.outcome import Sample
from sdkdiff._toolchains.recorded import is_recorded
from sdkdiff._worker.values import select


@dataclass(frozen=True)
class Contents:
    manifest: Manifest
    files: dict[str, bytes]
    script_check: str
    """What came of running repro.py, for the user."""


def contents_of(
    checker: Checker, original: Oracle, reproducer: Reproducer, findings: Findings, consent: Consent
) -> Contents:
    """Raises UsageError if their bytes hold more of the user's than `consent` allows."""
    scrubber, seen, reduced = _scrubber(original, reproducer), reproducer.seen, reproducer.reduced
    public = _disclose(reproducer.b, reproducer, scrubber)
    files = dict(_data_files(checker, reproducer))
    dearer = next(iter(seen.costs.figures), None)
    if dearer and reproducer.a:
        sides_shown = [_disclose(reproducer.a, reproducer, scrubber), public]
        script, script_check = timing_script(checker, reproducer, dearer, sides_shown, files)
    else:
        script, script_check = checked_script(checker, reproducer, public, files)
    for name, checked in (("a", reproducer.a), ("b", reproducer.b)):
        if checked:
            files[f"logs/{name}.log"] = _log(checker, reproducer, checked, scrubber).encode()
    manifest = Manifest(
        format=BUNDLE_FORMAT if seen.worse else FORMAT_OF_ONE_SIDE,
        sdkdiff=version("sdkdiff"),
        emulated=any(side.toolchain.emulated for side in (reproducer.a, reproducer.b) if side),
        a=_side(reproducer.a, _disclose(reproducer.a, reproducer, scrubber), scrubber) if reproducer.a else None,
        b=_side(reproducer.b, public, scrubber).model_copy(
            update={"reason": dearer.text if dearer else scrubber.text(seen.reason)}
        ),
        kind=seen.signature.kind,
        worse=seen.worse,
        cost_limit=dearer.limit if dearer else None,
        workaround=_scrubbed(findings.workaround, scrubber),
        first_bad=findings.first_bad,
        reference=_reference_text(checker, original, reduced),
        cpu=cpu_description(),
        os=_os_description(),
        reduced=reduced,
        verified=not any(side and is_recorded(side.toolchain) for side in (seen.b, seen.a if seen.worse else None)),
        real_values=reproducer.has_real_values or (consent.values and not reduced),
        real_names=reproducer.has_real_names,
    )
    findings = dataclasses.replace(
        findings,
        pattern=scrubber.text(findings.pattern),
        cause=scrubber.text(findings.cause),
    )

    def described_by(manifest: Manifest) -> Contents:
        first = {
            REPORT_FILE: report_text(manifest, reproducer, findings, script).encode(),
            MANIFEST_FILE: f"{manifest.model_dump_json(indent=2)}\n".encode(),
        }
        return Contents(manifest, {**first, **script.files, **files}, script_check)

    sides = original.variant.sides
    found = audit(described_by(manifest).files, original.case, sides, set(reproducer.names.values()), consent)
    real = {"real_values": manifest.real_values or found.values, "real_names": manifest.real_names or found.names}
    return described_by(manifest.model_copy(update=real))


def _scrubber(original: Oracle, reproducer: Reproducer) -> Scrubber:
    case = original.case
    names = {*new_names(case.model), case.model.index.graph.name, *([] if case.builtin else [case.name])}
    names.update(word for item in case.model.functions for word in (item.name, item.domain, *item.attribute))
    private = set(filter(is_distinctive, names))
    private.update(word for side in original.variant.sides for word in private_words(side))
    words = [word for word in private.difference(reproducer.names.values()) if not onnx.defs.has(word)]
    return Scrubber(words, [case.folder.absolute()] if case.folder else [])


def _scrubbed(workaround: Workaround | None, scrubber: Scrubber) -> Workaround | None:
    if workaround is None:
        return None
    return workaround.model_copy(
        update={"options": {key: scrubber.text(text) for key, text in workaround.options.items()}}
    )


def _disclose(checked: Checked, reproducer: Reproducer, scrubber: Scrubber) -> Disclosure:
    return disclose(checked.toolchain, checked.outcome.sdk_version, scrubber, set(reproducer.names.values()))


def _side(checked: Checked, public: Disclosure, scrubber: Scrubber) -> Side:
    toolchain = checked.toolchain
    return Side(
        toolchain=public.name,
        complete=not public.withheld,
        version=scrubber.text(checked.outcome.sdk_version or str(public.options.get("version", ""))),
        emulated=toolchain.emulated,
        options={toolchain.vendor_spelling(key): value for key, value in sorted(public.options.items())},
        withheld=public.withheld,
        status=checked.status,
        reason=scrubber.text(checked.verdict.reason),
    )


def _data_files(checker: Checker, reproducer: Reproducer) -> Iterator[tuple[str, bytes]]:
    case = reproducer.case
    yield from ((f"{BUNDLE_CASE}/{name}", content) for name, content in case_files(case))
    folders: dict[str, Sequence[Sample]] = {
        "inputs": case.flattened.inputs,
        "calibration": reproducer.seen.case.calibration_samples,
        "expected": reproducer.expected(checker),
        "actual": reproducer.outputs(reproducer.b),
    }
    for folder, samples in folders.items():
        for number, sample in enumerate(samples):
            # A program may return more than was asked for.
            wanted = select(sample, case.model.output_names) if folder == "actual" else sample
            yield f"{folder}/{number}.npz", npz_bytes(wanted)


def _log(checker: Checker, reproducer: Reproducer, checked: Checked, scrubber: Scrubber) -> str:
    """From two fresh workers: what an old one prints depends on what it ran before."""
    if is_recorded(checked.toolchain):
        return ""
    first = run_unjudged(checker, checked.toolchain, reproducer.case, fresh=True)
    again = run_unjudged(checker, checked.toolchain, reproducer.case, fresh=True) if first.log else first
    ending = f"{first.failure.status}: {scrubber.text(first.failure.message)}\n" if first.failure else ""
    return scrubber.log(first.log, again.log) + ending


def _reference_text(checker: Checker, original: Oracle, reduced: bool) -> str:
    if chosen := checker.settings.policy.reference:
        return f"the outputs of {disclose(chosen, chosen.version, Scrubber(()), ()).name.partition(':')[0]}"
    if original.a_is_reference:
        return "the outputs of the release that was right"
    if not reduced and (original.case.expected or original.case.source_model):
        return "the outputs that the reporter expects"
    if not original.case.has_onnx:
        return f"LiteRT {checker.reference.for_tflite(original.case).version} on the CPU"
    return f"onnxruntime {version('onnxruntime')} on the CPU, without optimisation"


def _os_description() -> str:
    """Without the kernel's release, which may be named after its builder."""
    try:
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        name = f"{platform.system()} {platform.mac_ver()[0]}".strip()
    library, release = platform.libc_ver()
    return f"{name} ({library} {release})" if library else name
