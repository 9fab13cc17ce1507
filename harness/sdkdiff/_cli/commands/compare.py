from sdkdiff._cli.flags import ToolchainA, ToolchainB, with_flags
from sdkdiff._cli.run_flags import RUN_SETTINGS, RunFlags, run_and_exit
from sdkdiff._core.settings import UserSettings


@with_flags(*RUN_SETTINGS)
def compare(a: ToolchainA, b: ToolchainB, asked: UserSettings, flags: RunFlags) -> None:
    """Find the cases that work on A and not on B.

    Exits 1 if B is worse, 2 if evidence is missing or a model is wrong on both sides, and 0 if all is well or a
    known issue.
    """
    from sdkdiff._runs.plan import Group, Plan, parse_shard

    plan = Plan((Group.of([a, b], asked.vary),), parse_shard(flags.shard))
    run_and_exit("compare", plan, asked, flags)
