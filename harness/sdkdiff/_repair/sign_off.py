"""The last word on a repaired model: what `compare` will say of it."""

import dataclasses

from sdkdiff._cases.case import Case
from sdkdiff._check.checked import Checked
from sdkdiff._check.observation import observe
from sdkdiff._check.oracle import Answer, Oracle


def whole_case(oracle: Oracle) -> Case:
    """The search works on samples chosen from a long set. A repair is for them all."""
    return oracle.seen.long_case or oracle.case


def on_all_samples(oracle: Oracle, rewritten: Case) -> Case:
    return dataclasses.replace(whole_case(oracle), model=rewritten.model, encodings=rewritten.encodings, tflite=None)


def sign_off(oracle: Oracle, rewritten: Case) -> Answer:
    """The failure is `gone` only if B is healthy, still on its accelerator, and in no way worse than A."""
    case = on_all_samples(oracle, rewritten)
    answer = oracle.ask(case, confirm=True, layerwise=True)
    if answer.gone and answer.change is None and oracle.a and oracle.a.profile.takes_any_model:
        # The oracle leaves out an A that failed too. On this model it may do better than B.
        seen = observe(oracle.checker, oracle.a, oracle.b, case, strict=oracle.seen.strict)
        oracle.progress.add(seen.b.runs)
        answer = Answer(seen.case, seen.b, seen.a, seen.change, seen.difference, gone=True)
    has_left = _is_idle(answer.b) and not _is_idle(oracle.seen.b)
    is_sound = answer.b.verdict.is_right and not (answer.regressed or has_left)
    return dataclasses.replace(answer, gone=answer.gone and is_sound)


def _is_idle(run: Checked) -> bool:
    return bool(run.offload and run.offload.accelerator_idle)
