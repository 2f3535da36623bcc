"""Lay out help the same in every version of Typer: commands by their job, and arguments as the manual writes them."""

from __future__ import annotations

import itertools
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup


class Command(TyperCommand):
    """Format the help of one subcommand."""

    @property
    def arguments(self) -> list[TyperArgument]:
        return [one for one in self.params if isinstance(one, TyperArgument)]

    @property
    def summary(self) -> str:
        """Return the first line of the help."""
        return (self.help or "").partition("\n")[0]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(one.metavar) for one in self.arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = (one.get_help_record(ctx) for one in self.get_params(ctx) if not isinstance(one, TyperArgument))
        _write_section(formatter, "Arguments", [(one.metavar, one.help or "") for one in self.arguments])
        _write_section(formatter, "Options", list(filter(None, options)))


class CommandGroup(TyperGroup):
    """Format the list of subcommands."""

    def by_job(self) -> dict[str, list[Command]]:
        """Return the subcommands under each heading of the help, in order."""
        commands = (one for one in self.commands.values() if isinstance(one, Command))
        return {str(job): list(own) for job, own in itertools.groupby(commands, lambda one: one.rich_help_panel)}

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, commands in self.by_job().items():
            _write_section(formatter, job, [(f"{one.name:{width}}", one.summary) for one in commands])


def _write_section(formatter: Any, title: str, rows: list[Any]) -> None:
    if rows:
        with formatter.section(title):
            formatter.write_dl(rows)
