"""Builds the codebook: one row per column, and another for each change between versions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jitai.export.identifiers import (
    MAX_SPSS_NAME_LENGTH,
    MAX_STATA_NAME_LENGTH,
    make_valid_identifier,
)
from jitai.export.table import (
    DATE,
    INTEGER,
    NUMBER,
    TEXT,
    TIMESTAMP,
    YES_NO_LABELS,
    ExportColumn,
    ExportTable,
    build_table_from_rows,
)
from jitai.export.variables import Definition, format_wording, get_value_labels
from jitai.protocol import Item

TYPE_NAMES = {
    TEXT: "text",
    INTEGER: "integer",
    NUMBER: "number",
    DATE: "date",
    TIMESTAMP: "datetime",
}
COLUMNS = [
    ExportColumn("table", TEXT, "The table"),
    ExportColumn("name", TEXT, "The column"),
    ExportColumn("type", TEXT, "The item's type, or what the column holds"),
    ExportColumn("wording", TEXT, "What the participant read, or what the column means"),
    ExportColumn("labels", TEXT, "Values and their labels"),
    ExportColumn("min", NUMBER, "The lowest answer"),
    ExportColumn("max", NUMBER, "The highest answer"),
    ExportColumn("step", NUMBER, "The distance between possible answers"),
    ExportColumn("show_if", TEXT, "The condition under which the item is shown"),
    ExportColumn("neutral", NUMBER, "What models and conditions count it as when it is hidden"),
    ExportColumn("required", INTEGER, "Whether it must be answered", YES_NO_LABELS),
    ExportColumn("versions", TEXT, "The versions of the protocol for which this row holds"),
    ExportColumn("spss_name", TEXT, "Its name in SPSS"),
    ExportColumn("stata_name", TEXT, "Its name in Stata"),
]


def build_codebook(tables: Sequence[ExportTable]) -> ExportTable:
    """Build the table that describes every column of `tables`."""

    def read_rows() -> Iterator[dict[str, Any]]:
        for table in tables:
            for column in table.columns:
                names = {
                    "table": table.name,
                    "name": column.name,
                    "spss_name": make_valid_identifier(column.name, MAX_SPSS_NAME_LENGTH),
                    "stata_name": make_valid_identifier(column.name, MAX_STATA_NAME_LENGTH),
                }
                yield from (names | entry for entry in describe_column(column))

    return build_table_from_rows("codebook", COLUMNS, read_rows)


def describe_column(column: ExportColumn) -> list[dict[str, Any]]:
    """Return one codebook entry for each distinct definition of `column`."""
    if not column.definitions:
        type_name = TYPE_NAMES[column.type]
        return [
            {
                "type": type_name,
                "wording": column.label,
                "labels": _format_value_labels(column.value_labels),
            }
        ]
    versions = defaultdict(list)
    for number, definition in column.definitions.items():
        versions[tuple(_describe_definition(definition).items())].append(str(number))
    return [dict(entry, versions=" ".join(numbers)) for entry, numbers in versions.items()]


def _describe_definition(definition: Definition) -> dict[str, Any]:
    entry = {
        "wording": format_wording(definition),
        "labels": _format_value_labels(get_value_labels(definition)),
    }
    if not isinstance(definition, Item):
        return entry | {"type": type(definition).__name__.lower()}
    return {
        **entry,
        **definition.model_dump(include={"type", "min", "max", "step", "neutral"}),
        "show_if": str(definition.show_if) if definition.show_if else None,
        "required": int(definition.required),
    }


def _format_value_labels(labels: Mapping[Any, str]) -> str | None:
    return "; ".join(f"{value} = {label}" for value, label in labels.items()) or None
