"""The `jitai` command. Command modules use lazy imports, so that `--help` starts quickly."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any
lazy from importlib.metadata import version

import typer
from typer.core import TyperGroup
lazy from sqlalchemy.exc import DBAPIError

from jitai.cli import (
    access,
    analysis,
    delivery,
    export,
    imports,
    models,
    operations,
    participants,
    prognosis,
    protocol,
    serving,
    simulation,
    study,
    trials,
    verify,
)
from jitai.cli.signals import interrupt_on_termination
from jitai.core.errors import InputError
lazy from jitai.core.exception_logging import is_transient_database_error


class _PlainHelpGroup(TyperGroup):
    """List commands by panel in plain text, because importing Rich doubles the start-up time."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Write the help without Rich markup."""
        self.rich_markup_mode = None
        super().format_help(ctx, formatter)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Write one section of commands per help panel."""
        panels = defaultdict(list)
        for name, command in self.commands.items():
            panel = getattr(command, "rich_help_panel", None)
            panels[panel].append((name, command.get_short_help_str(limit=200)))
        for panel, rows in panels.items():
            with formatter.section(panel):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_PlainHelpGroup,
    help="Just-in-time adaptive interventions on experience sampling.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command_group in (
    serving.app,
    simulation.app,
    protocol.app,
    study.app,
    participants.app,
    models.app,
    access.app,
    delivery.app,
    operations.app,
    imports.app,
    export.app,
    verify.app,
    analysis.app,
    prognosis.app,
    trials.app,
):
    app.add_typer(command_group)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"jitai {version('jitai')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, reporting expected errors on standard error without a traceback."""
    try:
        with interrupt_on_termination():
            app(arguments, prog_name="jitai")
    except InputError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception as error:
        if not (isinstance(error, DBAPIError) and is_transient_database_error(error)):
            raise
        sys.exit(f"The database can't be used: {error.orig}")
