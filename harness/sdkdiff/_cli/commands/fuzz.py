import math
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from sdkdiff._cli.check_flags import CheckFlags, Out
from sdkdiff._cli.groups import with_flag_groups
from sdkdiff._cli.repeated_flags import repeated_flags
from sdkdiff._core.errors import UsageError


def register(app: Typer) -> None:
    app.command()(with_flag_groups(fuzz))


def fuzz(
    a: Annotated[str, Argument(metavar="A", help="The toolchain that you trust; or, alone, the one in question.")],
    checks: CheckFlags,
    b: Annotated[str | None, Argument(metavar="[B]", help="The toolchain in question.")] = None,
    seconds: Annotated[float, Option(metavar="S", help="How long to search, after the toolchains are set up.")] = 60,
    seed: Annotated[int, Option(metavar="N", help="Decides the models. Use a new one for each campaign.")] = 0,
    models: Annotated[int | None, Option(min=1, metavar="N", help="Stop after this many models.")] = None,
    like: Annotated[
        list[str] | None, Option(metavar="MODEL.onnx", help="Draw on this model's operators and shapes. Repeatable.")
    ] = None,
    vary: Annotated[list[str] | None, Option(metavar="KEY=A,B", help="Sweep an option. Repeatable.")] = None,
    out: Out = None,
) -> None:
    """Search generated models for ones that work on A and not on B.

    With one toolchain, for ones where it disagrees with the reference. Exits 0 without findings, 1 with findings, and
    2 if no model could be judged.
    """
    from sdkdiff._fuzz import session
    from sdkdiff._fuzz.campaign import Limits

    if not (seconds > 0 and math.isfinite(seconds)):
        raise UsageError(f"--seconds must be a positive number, not {seconds:g}.")
    limits = Limits(seconds, models, checks.job_count)
    names = [a] if b is None else [a, b]
    request = session.FuzzRequest(
        names, seed, limits, checks.settings(), vary or (), like or (), out, repeated_flags(checks)
    )
    raise Exit(session.fuzz(request))
