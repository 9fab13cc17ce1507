from typer import Typer

from sdkdiff._cli.check_flags import CheckFlags, ToolchainA, ToolchainB
from sdkdiff._cli.cost_flags import CostFlags
from sdkdiff._cli.groups import with_flag_groups
from sdkdiff._cli.input_flags import InputFlags
from sdkdiff._cli.run_flags import RunFlags, request_for, run_and_exit


def register(app: Typer) -> None:
    app.command()(with_flag_groups(compare))


def compare(
    a: ToolchainA, b: ToolchainB, flags: RunFlags, inputs: InputFlags, checks: CheckFlags, costs: CostFlags
) -> None:
    """Find the cases that work on A and not on B.

    Exits 1 if B is worse, 2 if evidence is missing or a model is wrong on both sides, and 0 if all is well or a
    known issue.
    """
    from sdkdiff._runs.plan import Group, Plan, parse_shard

    plan = Plan((Group.of([a, b], flags.vary or ()),), parse_shard(flags.shard))
    run_and_exit("compare", request_for(plan, flags, inputs, checks, costs.limits()), flags)
