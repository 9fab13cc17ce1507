import math
from typing import Annotated

from typer import Argument, Exit, Option

from sdkdiff._cli.flags import Out, with_flags
from sdkdiff._core.errors import UsageError
from sdkdiff._core.settings import RULES, WORK, UserSettings


@with_flags(UserSettings.vary, RULES, WORK)
def fuzz(
    a: Annotated[str, Argument(metavar="A", help="The toolchain that you trust; or, alone, the one in question.")],
    asked: UserSettings,
    b: Annotated[str | None, Argument(metavar="[B]", help="The toolchain in question.")] = None,
    seconds: Annotated[float, Option(metavar="S", help="How long to search, after the toolchains are set up.")] = 60,
    seed: Annotated[int, Option(metavar="N", help="Decides the models. Use a new one for each campaign.")] = 0,
    models: Annotated[int | None, Option(min=1, metavar="N", help="Stop after this many models.")] = None,
    like: Annotated[
        list[str] | None, Option(metavar="MODEL.onnx", help="Draw on this model's operators and shapes. Repeatable.")
    ] = None,
    out: Out = None,
) -> None:
    """Search generated models for ones that work on A and not on B.

    With one toolchain, for ones where it disagrees with the reference. Exits 0 without findings, 1 with findings, and
    2 if no model could be judged.
    """
    from sdkdiff._check.asked import checker_settings
    from sdkdiff._core.machine import default_jobs
    from sdkdiff._fuzz import session
    from sdkdiff._fuzz.campaign import Limits

    if not (seconds > 0 and math.isfinite(seconds)):
        raise UsageError(f"--seconds must be a positive number, not {seconds:g}.")
    limits = Limits(seconds, models, asked.jobs or default_jobs())
    names = [a] if b is None else [a, b]
    request = session.FuzzRequest(
        names, seed, limits, checker_settings(asked), asked.vary, like or (), out, asked.words(RULES)
    )
    raise Exit(session.fuzz(request))
