"""The options for reading a cohort's data file, shared by every command that takes one."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from jitai.cli.common import DayFirstOption
lazy from jitai.tables.converting import pipeline
lazy from jitai.tables.converting.draft import ConversionOptions
lazy from jitai.tables.plain import PlainTable

# Reading a command's signature evaluates its annotations, which would import pandas for `--help`.
# A type alias is evaluated only on demand.
type FileOptions = ConversionOptions


def _create_option(help_text: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(help=help_text, metavar=metavar, rich_help_panel="How to read the file")


def _build_file_options(
    participant: Annotated[str | None, _create_option("The column of participant codes.")] = None,
    time: Annotated[str | None, _create_option("The column of prompt times.")] = None,
    date: Annotated[
        str | None, _create_option("The column of dates, if the --time column has none.")
    ] = None,
    answered: Annotated[
        str | None,
        _create_option("The column of response times, which is empty for a missed prompt."),
    ] = None,
    questionnaire: Annotated[
        str | None,
        _create_option(
            "The questionnaire to read. By default, the one with the most rows.", "NAME"
        ),
    ] = None,
    timezone: Annotated[
        str | None, _create_option("The time zone to convert UTC and Unix timestamps to.", "ZONE")
    ] = None,
    drop: Annotated[list[str] | None, _create_option("A column to exclude. Repeatable.")] = None,
    day_first: DayFirstOption = None,
) -> FileOptions:
    return ConversionOptions(
        participant, time, date, answered, questionnaire, timezone, drop, day_first
    )


def add_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `file_options` parameter with the individual options.

    Typer has no reusable option groups, so this decorator rewrites the command's signature.
    """
    shared_parameters = signature(_build_file_options).parameters
    parameters = {**signature(command).parameters, **shared_parameters}
    del parameters["file_options"]

    @wraps(command, assigned=("__module__", "__name__", "__doc__"))
    def run_command(**arguments: Any) -> None:
        file_options = _build_file_options(
            **{name: arguments.pop(name) for name in shared_parameters}
        )
        command(file_options=file_options, **arguments)

    keyword_parameters = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in parameters.values()
    ]
    run_command.__signature__ = Signature(keyword_parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {
        name: parameter.annotation for name, parameter in parameters.items()
    }
    return run_command


def convert_and_describe(path: Path, file_options: FileOptions) -> PlainTable:
    """Convert a file of any supported layout to a plain table, and print what was detected."""
    conversion = pipeline.convert_table(path, file_options)
    print(*conversion.format_messages(), sep="\n")
    return conversion.table
