"""Converts a file in any supported layout to a plain table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from jitai.core.errors import InputError
from jitai.tables.converting.draft import (
    ConversionLog,
    ConversionOptions,
    TableDraft,
    format_count,
    format_line_numbers,
    mask_non_missing,
)
from jitai.tables.converting.layouts import (
    COLUMN_ALIASES,
    PLAIN_LAYOUT,
    SIGNATURE_COLUMNS,
    SourceLayout,
    detect_layout,
)
from jitai.tables.converting.timing import (
    deduplicate_prompts,
    normalise_times,
    number_prompts,
    synthesise_times,
)
from jitai.tables.error_messages import format_suggestion, prefix_errors
from jitai.tables.plain import (
    IS_ANSWERED_BY_STATUS,
    OPTIONAL_COLUMNS,
    REPORTED_AT_SUFFIX,
    REQUIRED_COLUMNS,
    PlainTable,
    parse_plain_table,
)
from jitai.tables.predictors import find_non_predictor_columns
from jitai.tables.reader import find_table, normalise_column_name, read_file

# Only these values identify support sent. Digits or yes/no could be a social support item.
SUPPORT_KINDS = ["none", "text", "call", "alert"]


@dataclass(frozen=True)
class ConversionResult:
    """A converted table and its log. A prompt's `row` and `line` refer to the source file."""

    table: PlainTable
    layout: str
    log: ConversionLog

    def format_messages(self) -> list[str]:
        """Return a summary of the table, followed by everything that was dropped or changed."""
        prompts = self.table.prompts
        participant_count = len({prompt.participant for prompt in prompts})
        answered_count = sum(prompt.answered for prompt in prompts)
        summary = (
            f"{self.table.source} is {self.layout}: "
            f"{format_count(participant_count, 'participant')}, "
            f"{format_count(len(prompts), 'prompt')}, {answered_count:,} answered "
            f"(compliance {answered_count / len(prompts):.1%})."
        )
        exclusions = [
            f"{name} is {reason}, and no predictor."
            for name, reason in self.table.non_predictor_reasons.items()
        ]
        return [summary, *self.log.format_messages(), *exclusions]


def convert_table(path: Path, options: ConversionOptions) -> ConversionResult:
    """Read the file at `path`, detect its layout and convert it to a plain table."""
    data, log = read_file(path), ConversionLog()
    role_columns = [options.participant, options.time, options.date, options.answered]
    dropped_columns = [_resolve_column_name(name) for name in options.drop or ()]
    required_columns = [
        _resolve_column_name(name) for name in role_columns if name
    ] + dropped_columns
    with prefix_errors(str(path)):
        located_table = find_table(data, {*SIGNATURE_COLUMNS, *required_columns}, COLUMN_ALIASES)
        layout = detect_layout(located_table.column_names)
        is_plain = layout is PLAIN_LAYOUT and not any([*role_columns, options.timezone])
        required_columns += REQUIRED_COLUMNS if is_plain else ()
        cells = located_table.read_cells(required_columns, allow_short_rows=layout.has_short_rows)
        if sheet_name := located_table.sheet_name:
            log.notes.append(f"Of the workbook's sheets, only {sheet_name!r} was read.")
        draft = TableDraft(cells, options, log)
        draft.drop_columns(dropped_columns, "--drop")
        if is_plain:
            _select_questionnaire(draft, layout)
            plain_cells = draft.items
        else:
            plain_cells = _convert_draft(draft, layout)
    table = parse_plain_table(plain_cells, str(path), options.day_first)
    rows_by_line = {line: row for row, line in enumerate(cells.index, 1)}
    prompts = [prompt._replace(row=rows_by_line[prompt.line]) for prompt in table.prompts]
    return ConversionResult(replace(table, prompts=prompts), layout.name, log)


def _resolve_column_name(name: str) -> str:
    return COLUMN_ALIASES.get(normalise_column_name(name), normalise_column_name(name))


def _convert_draft(draft: TableDraft, layout: SourceLayout) -> pd.DataFrame:
    _assign_roles(draft, layout)
    _select_questionnaire(draft, layout)
    layout.prepare(draft)
    draft.items = draft.items.drop(columns=list(draft.source_columns.values()), errors="ignore")
    draft.drop_columns(layout.metadata_columns, "the tool's own records")
    draft.drop_rows(draft.prompts["participant"] == "", "no participant")
    draft.drop_rows(draft.prompts["scheduled_at"] == "", "no time")
    normalise_times(draft)
    _resolve_reserved_names(draft, layout)
    deduplicate_prompts(draft, _mask_answered_rows(draft))
    number_prompts(draft)
    _drop_non_answers(draft)
    return pd.concat([draft.prompts.drop(columns="at"), draft.items], axis="columns")


def _assign_roles(draft: TableDraft, layout: SourceLayout) -> None:
    options = draft.options
    roles: dict[str, tuple[str | None, Sequence[str]]] = {
        "participant": (options.participant, layout.participant),
        "scheduled_at": (options.time, layout.time),
        "answered_at": (options.answered, (*layout.answered, "answered_at")),
        "date": (options.date, ()),
        **{name: (name, ()) for name in draft.items.columns if name.endswith(REPORTED_AT_SUFFIX)},
    }
    for role, (requested_column, default_columns) in roles.items():
        candidates = (
            [_resolve_column_name(requested_column)] if requested_column else default_columns
        )
        if name := next((name for name in candidates if name in draft.items), None):
            draft.assign_role(role, name)
    if layout.may_lack_times and "scheduled_at" not in draft.prompts:
        synthesise_times(draft)
    option_by_role = {"participant": "--participant COLUMN", "scheduled_at": "--time COLUMN"}
    if missing_options := [
        option for role, option in option_by_role.items() if role not in draft.prompts
    ]:
        raise InputError(
            f"the columns that say who was prompted, and when, aren't both known. Pass "
            f"{' and '.join(missing_options)}. "
            f"The columns are: {', '.join(draft.items.columns)[:600]}."
        )
    if "date" in draft.prompts:
        dates, times_of_day = draft.prompts.pop("date"), draft.prompts["scheduled_at"]
        draft.prompts["scheduled_at"] = (dates + " " + times_of_day).where(
            mask_non_missing(dates) & mask_non_missing(times_of_day), ""
        )


def _select_questionnaire(draft: TableDraft, layout: SourceLayout) -> None:
    """Keep the rows of one questionnaire: the requested one, or else the one with the most rows."""
    requested_name = draft.options.questionnaire
    column = next((name for name in layout.questionnaire if name in draft.items), None)
    if column is None:
        if requested_name:
            raise InputError("--questionnaire: the file doesn't name its questionnaires.")
        return
    names = draft.items.pop(column)
    known_names = names.value_counts().index.tolist()
    matches = [
        name
        for name in known_names
        if not requested_name
        or normalise_column_name(name) == normalise_column_name(requested_name)
    ]
    if not matches:
        hint = format_suggestion(
            str(requested_name), known_names, list_prefix="The questionnaires are"
        )
        raise InputError(f"there is no questionnaire {requested_name!r}. {hint}")
    for name in known_names:
        if name != matches[0]:
            draft.drop_rows(names[draft.items.index] == name, f"the questionnaire {name!r}")
    if len(known_names) > 1:
        draft.add_note(f"Read the questionnaire {matches[0]!r}. --questionnaire picks another.")


def _resolve_reserved_names(draft: TableDraft, layout: SourceLayout) -> None:
    """Move, rename or drop each item column that has the name of a reserved column."""
    has_plain_time_column = draft.source_columns["scheduled_at"] == "scheduled_at"
    for name in [name for name in (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS) if name in draft.items]:
        if name in ("day", "beep", "burst"):
            continue
        values = draft.items[name][mask_non_missing(draft.items[name])].str.lower()
        if name not in draft.prompts and (
            layout is PLAIN_LAYOUT
            or (
                name == "status"
                and has_plain_time_column
                and values.isin(list(IS_ANSWERED_BY_STATUS)).any()
            )
            or (name == "support" and values.isin(SUPPORT_KINDS).all())
        ):
            draft.prompts[name] = draft.items.pop(name)
        elif name == "support":
            draft.rename_items({name: "support_item"})
            draft.add_note(
                "The item support is now support_item: the name is kept for support sent."
            )
        else:
            draft.drop_columns([name], "describes the prompt, and is no answer")


def _mask_answered_rows(draft: TableDraft) -> pd.Series:
    if "answered_at" in draft.prompts and draft.source_columns["answered_at"] != "answered_at":
        return draft.prompts["answered_at"] != ""
    # Ignore constant columns such as age, which are also filled on the rows of missed prompts.
    is_varying = draft.items.groupby(draft.prompts["participant"]).nunique().max() > 1
    answers = draft.items.loc[:, is_varying] if is_varying.any() else draft.items
    answers = answers.drop(columns=["day", "beep", "burst"], errors="ignore")
    return answers.apply(mask_non_missing).any(axis="columns")


def _drop_non_answers(draft: TableDraft) -> None:
    empty_columns = [
        name for name in draft.items.columns if not mask_non_missing(draft.items[name]).any()
    ]
    draft.drop_columns(empty_columns, "empty")
    for name, reason in find_non_predictor_columns(draft.items).items():
        draft.drop_columns([name], reason)
    if draft.items.columns.empty:
        raise InputError("no column holds answers. " + " ".join(draft.log.format_messages()))
    is_missed = ~_mask_answered_rows(draft)
    if lines := is_missed.index[
        is_missed & draft.items.apply(mask_non_missing).any(axis="columns")
    ].tolist():
        prompts = format_count(len(lines), "prompt")
        draft.add_note(
            f"Emptied {prompts} that weren't completed, as missed: {format_line_numbers(lines)}."
        )
    draft.items.loc[is_missed] = ""
