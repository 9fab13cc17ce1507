"""`sdkdiff toolchains`: list toolchains, install releases ahead of time, or remove them."""

import shutil
from typing import Annotated

from typer import Argument, Option, Typer

from sdkdiff._cli.default_command import ListByDefault
from sdkdiff._core.errors import UsageError

_WIDEST_LINE = 120


def register(app: Typer) -> None:
    group = Typer(cls=ListByDefault, rich_markup_mode=None)
    group.command("list")(list_toolchains)
    group.command()(install)
    group.command()(remove)
    app.add_typer(group, name="toolchains", help="List toolchains and their options, or install and remove releases.")


def list_toolchains(
    name: Annotated[str | None, Argument(metavar="[TOOLCHAIN]", help="Explain the options of this one.")] = None,
) -> None:
    """List every toolchain: emulated or real, its versions, which are installed, and its options."""
    from sdkdiff._toolchains import listing
    from sdkdiff._toolchains.toolchain import find_profile, releases_of

    width = min(shutil.get_terminal_size((_WIDEST_LINE, 0)).columns, _WIDEST_LINE)
    lines = listing.details(find_profile(name), releases_of(name), width) if name else listing.overview(width)
    print(*lines, sep="\n")


def install(names: Annotated[list[str], Argument(metavar="TOOLCHAIN...", help="Such as onnxruntime@1.20.1.")]) -> None:
    """Install releases now and check that they start. Later runs of them need no network."""
    from sdkdiff._toolchains.runner import Runner
    from sdkdiff._toolchains.toolchain import parse_toolchain

    for toolchain in [parse_toolchain(name) for name in names]:
        with Runner() as runner:
            version = runner.prepare(toolchain)
        print(f"{toolchain.label} is ready{f': version {version}' * bool(version)}.")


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
        name: installed_folders(profile.name, profile.version * names_one_release(name))
        for name, profile in profiles.items()
    }
    for name, folders in (found or {"": installed_folders()}).items():
        for folder in folders:
            remove_folder(folder)
            print(f"Removed {folder}")
        if not folders:
            print(f"{name} is not installed." if names else "Nothing is installed.")
