"""Converts m-Path's local timestamps, reminder rows and three columns per choice question."""

import csv
import re
from collections import defaultdict

import pandas as pd

from jitai.tables.cells import convert_unix_times, is_number
from jitai.tables.converting.draft import TableDraft, format_count, mask_non_missing

ORIGINAL_BEEP_COLUMN = "reminder_for_original_sent_beep_id"
METADATA_COLUMNS = (
    *("connection_id", "legacy_code", "code", "alias", "initials", "account_code"),
    *(
        "scheduled_beep_id",
        "sent_beep_id",
        ORIGINAL_BEEP_COLUMN,
        "question_list_label",
        "from_protocol_name",
    ),
    *("time_stamp_scheduled", "time_stamp_sent", "time_stamp_start", "time_stamp_stop"),
    *("original_time_stamp_sent", "time_zone_offset", "delta_utc"),
)
CHOICE_COLUMN_PATTERN = re.compile(r"(.+)_multiple_?choice_(index|string|likert)")
ITEM_COLUMN_PATTERN = re.compile(
    r"(.+)_(slider_?(?:neutral_?pos|neg_?pos)|yesno|steps|smiley|open|basic)"
)


def prepare_draft(draft: TableDraft) -> None:
    """Convert the m-Path columns of `draft` in place."""
    _merge_reminders(draft)
    if (is_unscheduled := draft.prompts["scheduled_at"].isin(["", "0"])).all():
        draft.assign_role("scheduled_at", "time_stamp_sent")
    else:
        draft.drop_rows(is_unscheduled, "not a scheduled prompt")
    for role in {"scheduled_at", "answered_at"} & set(draft.prompts.columns):
        # The timestamps look like Unix time, but already include the local UTC offset.
        draft.prompts[role] = convert_unix_times(
            draft.get_role_column(role).replace("0", "")
        ).str.removesuffix("Z")
    draft.add_note("m-Path's stamps were read as each participant's local time, not as UTC.")
    draft.drop_columns(
        [name for name in draft.items.columns if not mask_non_missing(draft.items[name]).any()],
        "empty",
    )
    _merge_choice_columns(draft)
    _convert_other_items(draft)


def _merge_reminders(draft: TableDraft) -> None:
    """Give each reminder its prompt's time, so that deduplication keeps the answered row."""
    if ORIGINAL_BEEP_COLUMN not in draft.items or "sent_beep_id" not in draft.items:
        return
    times = dict(zip(draft.items["sent_beep_id"], draft.prompts["scheduled_at"], strict=True))
    original_times = (
        draft.items[ORIGINAL_BEEP_COLUMN].replace(["", "0", "-1"], None).map(times).dropna()
    )
    draft.prompts.loc[original_times.index, "scheduled_at"] = original_times
    if len(original_times):
        draft.add_note(
            f"Joined {format_count(len(original_times), 'reminder')} to the original prompt."
        )


def _merge_choice_columns(draft: TableDraft) -> None:
    """Keep one column per choice question: its score if it has one, else its option labels."""
    questions: dict[str, dict[str, str]] = defaultdict(dict)
    for match in filter(None, map(CHOICE_COLUMN_PATTERN.fullmatch, draft.items.columns)):
        questions[match[1]][match[2]] = match[0]
    for question, columns in questions.items():
        kept_column = columns.get("likert") or columns.get("string") or columns["index"]
        if kept_column == columns.get("string"):
            draft.items[kept_column] = _format_options(
                draft.items[kept_column], draft.items[columns.get("index", kept_column)]
            )
        redundant_columns = [name for name in columns.values() if name != kept_column]
        draft.drop_columns(redundant_columns, "the same choice in another form")
        draft.rename_items({kept_column: question})


def _format_options(strings: pd.Series, indices: pd.Series) -> list[str]:
    """Return each row's option labels, joined by commas.

    A label that varies between rows is private free text, and is replaced by the option's number.
    """
    rows = [
        list(zip(option_numbers, labels, strict=True))
        if len(option_numbers := index.split(",")) == len(labels := next(csv.reader([string])))
        else [(label, label) for label in labels]
        for index, string in zip(indices, strings, strict=True)
    ]
    labels_by_number = defaultdict(set)
    for row in rows:
        for option_number, label in row:
            labels_by_number[option_number].add(label)
    return [
        ",".join(
            label.replace(",", "").strip()
            if len(labels_by_number[option_number]) == 1
            else f"option {option_number}"
            for option_number, label in row
        )
        for row in rows
    ]


def _convert_other_items(draft: TableDraft) -> None:
    for match in filter(None, map(ITEM_COLUMN_PATTERN.fullmatch, draft.items.columns)):
        name, question, kind = match[0], match[1], match[2]
        column = draft.items[name] = draft.items[name].str.strip('"')
        if kind == "basic":
            draft.drop_columns([name], "information, not a question")
        elif kind == "open" and not all(map(is_number, column[mask_non_missing(column)])):
            draft.drop_columns([name], "free text")
        else:
            draft.rename_items({name: question})
