from pathlib import Path
from typing import Annotated

from typer import Argument

from sdkdiff._cli.flags import Out, with_flags
from sdkdiff._cli.run_flags import carry_out, report_and_exit
from sdkdiff._core.settings import RULES, WORK, UserSettings


@with_flags(UserSettings.known, UserSettings.strict, RULES, WORK)
def rejudge(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")], asked: UserSettings, out: Out = None
) -> None:
    """Judge a run's stored outcomes again, by other rules.

    The run's own rules hold unless a flag replaces them. No toolchain of the run is started. Call it from the folder
    in which the run was made.
    """
    from sdkdiff._runs.execute import RunRequest
    from sdkdiff._runs.folder import read_run, started_at
    from sdkdiff._runs.rejudge import StoredOutcomes

    run = read_run(folder)
    header, stored = run.header, StoredOutcomes(run, folder)
    earlier = UserSettings.of(cases=header.case_arguments, known=header.known_file or None, strict=header.strict)
    asked = asked.over(UserSettings.from_words(header.repeat_flags).over(earlier))
    request = RunRequest(stored.plan, asked, stored, stored.lost, header.run_id, started_at(out))
    report_and_exit("rejudge", out, lambda into: stored.carried_over(carry_out(request, into), into))
