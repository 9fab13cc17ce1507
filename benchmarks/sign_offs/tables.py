"""The results as Markdown."""

from collections.abc import Iterator, Sequence

from benchmarks.sign_offs import answers, truth
from benchmarks.sign_offs.results import PEER_COSINE, Result
from benchmarks.sign_offs.rows import HELD_OUT, TUNING

ROW_HEADING = (
    "| Half | Network | Upgrade | Losses, A → B | Truth | Cosine | sdkdiff | Exit | Right | Seconds |\n"
    "|---|---|---|---|---|--:|---|--:|---|--:|"
)


def row(result: Result) -> str:
    found, answer = result.truth, result.answer
    cells = [
        result.half,
        result.network,
        f"{result.name}: {found.planted[-70:]}" if result.kind == "layer" else result.name,
        _losses(found),
        f"{found.verdict} (near a limit)" if found.near_a_limit else found.verdict,
        "" if found.cosine is None else f"{found.cosine:.4f}",
    ]
    if answer:
        code = "" if answer.exit_code is None else str(answer.exit_code)
        cells += [answer.verdict, code, "yes" if result.right else "NO", f"{answer.seconds:.0f}"]
    return f"| {' | '.join(cells)} |"


def _losses(found: truth.Truth) -> str:
    sides = (found.a, found.b)
    figures = (
        f"{name} {' → '.join('failed' if side is None else f'{side[name]:.3f}' for side in sides)}"
        for name in found.a or found.b or ()
    )
    return "; ".join(figures) or "both failed"


def counts(results: Sequence[Result]) -> Iterator[str]:
    """The peer only passes or fails, so it is right to fail a build that is already wrong."""
    mistakes = "Accidental passes | False alarms | Cannot tell | No answer"
    yield f"| Half | Judge | Right | {mistakes} | Layer faults found | Part faults found |"
    yield "|---|---|--:|--:|--:|--:|--:|--:|--:|"
    for half in (TUNING, HELD_OUT, "all"):
        if not (rows := [each for each in results if half in (each.half, "all")]):
            continue
        bad = [each for each in rows if each.truth.verdict != truth.OK]
        no_worse = [each for each in rows if each.truth.verdict != truth.WORSE]
        planted = [[each for each in rows if each.kind == kind] for kind in ("layer", "part")]
        ours = [
            _share([each.right for each in rows]),
            _share([each.accidental_pass for each in bad]),
            _share([each.false_alarm for each in no_worse]),
            str(sum(each.needless_doubt for each in rows)),
            str(sum(each.answer.verdict == answers.NO_ANSWER for each in rows)),
            *(_share([each.right for each in faults]) for faults in planted),
        ]
        peers = [
            _share([each.peer_passes == (each.truth.verdict == truth.OK) for each in rows]),
            _share([each.peer_passes for each in bad]),
            _share([not each.peer_passes and each.truth.verdict == truth.OK for each in no_worse]),
            "",
            "",
            *(_share([not each.peer_passes for each in faults]) for faults in planted),
        ]
        yield f"| {half} | sdkdiff | {' | '.join(ours)} |"
        yield f"| {half} | Cosine of {PEER_COSINE} | {' | '.join(peers)} |"


def _share(flags: Sequence[bool]) -> str:
    return f"{sum(flags)} of {len(flags)}"
