"""Derives a questionnaire's columns from all protocol versions, never from the data."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, get_args

from jitai.export.answer_columns import get_answerable_items, get_cell_type
from jitai.export.table import INTEGER, NUMBER, TEXT, YES_NO_LABELS, ExportColumn
from jitai.protocol import Item, Outcome, Protocol, Scale

Definition = Item | Scale | Outcome


def build_variable_columns(
    versions: Mapping[int, Protocol], questionnaire: str, free_text: bool
) -> list[ExportColumn]:
    """Return the questionnaire's columns: items, then scales, then outcomes.

    Text items are included only if `free_text` is true.
    """
    definitions_by_name: dict[str, dict[int, Definition]] = defaultdict(dict)
    for number, protocol in versions.items():
        for name, definition in _collect_definitions(protocol, questionnaire).items():
            if free_text or not (isinstance(definition, Item) and definition.type == "text"):
                definitions_by_name[name][number] = definition
    columns = [
        _build_column(name, definitions) for name, definitions in definitions_by_name.items()
    ]
    return sorted(
        columns, key=lambda column: get_args(Definition).index(type(_get_latest_definition(column)))
    )


def _get_latest_definition(column: ExportColumn) -> Any:
    return column.definitions[max(column.definitions)]


def format_wording(definition: Definition) -> str:
    """Return an item's question, or a description of a scale or outcome."""
    if isinstance(definition, Item):
        return definition.text
    if isinstance(definition, Outcome):
        return f"Whether {definition.when}"
    parts = [
        f"{name} (reversed)" if name in definition.reverse else name for name in definition.items
    ]
    return f"The {definition.score} of {', '.join(parts)}"


def get_value_labels(definition: Definition) -> Mapping[Any, str]:
    """Return the labels of the definition's possible values."""
    if isinstance(definition, Scale):
        return {}
    if isinstance(definition, Outcome) or definition.type == "yes_no":
        return YES_NO_LABELS
    return definition.options or definition.labels


def _collect_definitions(protocol: Protocol, questionnaire: str) -> dict[str, Definition]:
    if questionnaire not in protocol.questionnaires:
        return {}
    definitions: dict[str, Definition] = {
        **get_answerable_items(protocol, questionnaire),
        **protocol.get_scales(questionnaire),
    }
    is_self_initiated = protocol.questionnaires[questionnaire].schedule is None
    return definitions | {
        name: outcome
        for name, outcome in protocol.outcomes.items()
        if outcome.questionnaire == questionnaire
        or (is_self_initiated and outcome.when.names <= set(definitions))
    }


def _build_column(name: str, definitions: Mapping[int, Definition]) -> ExportColumn:
    """Build a column with the narrowest type that holds the values of every version."""
    types = {number: _get_definition_type(definition) for number, definition in definitions.items()}
    widest_type = max(types.values(), key=[INTEGER, NUMBER, TEXT].index)
    labels: dict[Any, str] = {}
    for number, definition in definitions.items():
        if (types[number] == TEXT) == (widest_type == TEXT):
            labels |= get_value_labels(definition)
    items = [definition for definition in definitions.values() if isinstance(definition, Item)]
    if len({item.type if item.options else "" for item in items} & {"", "single_choice"}) > 1:
        labels = {}  # Only some of the cells are options, so labels would not cover the column.
    is_multiple_choice = any(item.type == "multiple_choice" for item in items)
    label = format_wording(definitions[max(definitions)])
    return ExportColumn(name, widest_type, label, labels, is_multiple_choice, definitions)


def _get_definition_type(definition: Definition) -> Any:
    if isinstance(definition, Item):
        return get_cell_type(definition)
    return NUMBER if isinstance(definition, Scale) else INTEGER
