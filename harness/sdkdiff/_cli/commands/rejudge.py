import dataclasses
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Typer

from sdkdiff._cli.check_flags import CheckFlags, Out
from sdkdiff._cli.groups import with_flag_groups
from sdkdiff._cli.input_flags import InputFlags
from sdkdiff._cli.repeated_flags import checks_in
from sdkdiff._cli.run_flags import Known, RunFlags, Strict, carry_out, report_and_exit, request_for


def register(app: Typer) -> None:
    app.command()(with_flag_groups(rejudge))


def rejudge(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    checks: CheckFlags,
    out: Out = None,
    known: Known = None,
    strict: Strict = None,
) -> None:
    """Judge a run's stored outcomes again, by other rules.

    The run's own rules hold unless a flag replaces them. No toolchain of the run is started. Call it from the folder
    in which the run was made.
    """
    from sdkdiff._runs.folder import read_run
    from sdkdiff._runs.rejudge import StoredOutcomes

    run = read_run(folder)
    stored = StoredOutcomes(run, folder)
    flags = RunFlags(
        cases=list(run.header.case_arguments),
        out=out,
        known=known or (Path(run.header.known_file) if run.header.known_file else None),
        strict=run.header.strict if strict is None else strict,
    )
    input_flags: dict[str, Any] = dict(run.header.input_flags)
    request = request_for(
        stored.plan, flags, InputFlags(**input_flags), checks.over(checks_in(run.header.repeat_flags))
    )
    request = dataclasses.replace(request, given=stored, lost=stored.lost, run_id=run.header.run_id)
    report_and_exit("rejudge", out, lambda into: stored.carried_over(carry_out(request, flags, into), into))
