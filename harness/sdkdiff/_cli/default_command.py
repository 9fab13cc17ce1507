"""Command groups whose `list` command need not be named."""

from typing import Any

from typer.core import TyperGroup


class ListByDefault(TyperGroup):
    """Lets `sdkdiff cases tag:conv` stand for `sdkdiff cases list tag:conv`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args or args[0] not in (*self.commands, "--help"):
            args = ["list", *args]
        return super().parse_args(ctx, args)
