"""`sdkdiff toolchains`: list toolchains, check a set-up, install releases ahead of time, or remove them."""

import shutil
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from sdkdiff._cli.flags import ListByDefault
from sdkdiff._core.errors import UsageError

_WIDEST_LINE = 120

toolchains = Typer(
    cls=ListByDefault, rich_markup_mode=None, help="List toolchains and their options, check one, or install releases."
)


@toolchains.command("list")
def list_toolchains(
    name: Annotated[str | None, Argument(metavar="[TOOLCHAIN]", help="Explain the options of this one.")] = None,
) -> None:
    """List every toolchain: emulated or real, its versions, which are installed, and its options."""
    from sdkdiff._toolchains import listing
    from sdkdiff._toolchains.toolchain import find_profile, releases_of

    width = min(shutil.get_terminal_size((_WIDEST_LINE, 0)).columns, _WIDEST_LINE)
    lines = listing.details(find_profile(name), releases_of(name), width) if name else listing.overview(width)
    print(*lines, sep="\n")


@toolchains.command()
def check(
    name: Annotated[str, Argument(metavar="TOOLCHAIN", help="With its options, such as tidl@9.2:tensor_bits=16.")],
    timeout: Annotated[float, Option(min=1, metavar="SECONDS", help="The time allowed for one case.")] = 300,
) -> None:
    """Run a few tiny cases to test a set-up. Exits with 2 if the set-up is at fault, and 1 if only the SDK is."""
    from sdkdiff._check.checker import Checker, Settings
    from sdkdiff._diagnose.setup_check import SetupFinding, SetupResult, check_setup
    from sdkdiff._toolchains.toolchain import parse_toolchain

    toolchain = parse_toolchain(name)
    if not toolchain.profile.takes_any_model:
        raise UsageError(
            f"{toolchain.base} cannot run models that sdkdiff makes. Try it on a case of yours with matrix."
        )
    print(toolchain.label, flush=True)
    findings: list[SetupFinding] = []
    with Checker(Settings(timeout, use_cache=False)) as checker:
        for finding in check_setup(checker, toolchain):
            print(f"  {finding.result:8}{finding.topic:17}{finding.what}".rstrip(), flush=True)
            if finding.remedy and finding.remedy not in (earlier.remedy for earlier in findings):
                print(f"{'':27}{finding.remedy}")
            findings.append(finding)
    results = [finding.result for finding in findings]
    if SetupResult.SETUP in results:
        print("The set-up is at fault. Mend it before you trust a result.")
        raise Exit(2)
    if SetupResult.SDK in results:
        print("The set-up works, and the SDK has a fault.")
        raise Exit(1)
    if SetupResult.OK not in results[1:]:
        print("It refused every case, so nothing is known about the set-up.")
        raise Exit(2)
    print("The set-up works.")


@toolchains.command()
def install(names: Annotated[list[str], Argument(metavar="TOOLCHAIN...", help="Such as onnxruntime@1.20.1.")]) -> None:
    """Install releases now and check that they start. Later runs of them need no network."""
    from sdkdiff._toolchains.runner import Runner
    from sdkdiff._toolchains.toolchain import parse_toolchain

    for toolchain in [parse_toolchain(name) for name in names]:
        with Runner() as runner:
            version = runner.prepare(toolchain)
        print(f"{toolchain.label} is ready{f': version {version}' if version else ''}.")


@toolchains.command()
def remove(
    names: Annotated[
        list[str] | None, Argument(metavar="[TOOLCHAIN]...", help="With no version, every release of it.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Remove every release that sdkdiff installed.")] = False,
) -> None:
    """Delete installed releases. One that is used again is installed again."""
    from sdkdiff._toolchains.environments import installed_folders, remove_folder
    from sdkdiff._toolchains.toolchain import find_profile, names_one_release

    if bool(names) == everything:
        raise UsageError("name the toolchains to remove, such as onnxruntime@1.20.1, or give --all.")
    profiles = {name: find_profile(name) for name in names or ()}
    found = {
        name: installed_folders(profile.name, profile.version if names_one_release(name) else "")
        for name, profile in profiles.items()
    }
    for name, folders in (found or {"": installed_folders()}).items():
        for folder in folders:
            remove_folder(folder)
            print(f"Removed {folder}")
        if not folders:
            print(f"{name} is not installed." if names else "Nothing is installed.")
