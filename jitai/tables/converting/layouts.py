"""The export layouts of supported tools. Column names are in `normalise_column_name` form."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from jitai.tables.converting import mpath
from jitai.tables.converting.draft import TableDraft, format_count, mask_non_missing

SEMA3_MISSING_TOKENS = ["<not-shown>", "<no-response>"]


@dataclass(frozen=True)
class SourceLayout:
    """One tool's export layout, which is detected by the columns in `signature`.

    Each role takes the first of its candidate columns that is present. A row whose `answered` time
    is empty is a missed prompt. `prepare` receives every row of the selected questionnaire, before
    times are parsed.
    """

    name: str
    signature: tuple[str, ...]
    participant: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    answered: tuple[str, ...] = ()
    questionnaire: tuple[str, ...] = ()
    metadata_columns: tuple[str, ...] = ()
    prepare: Callable[[TableDraft], None] = lambda draft: None
    has_short_rows: bool = False
    may_lack_times: bool = False


def _prepare_sema3(draft: TableDraft) -> None:
    items = draft.items = draft.items.replace(SEMA3_MISSING_TOKENS, "")
    response_time_columns = [
        name for name in items.columns if name.endswith("_rt") and name[:-3] in items
    ]
    draft.drop_columns(response_time_columns, "response times")
    if "trigger" in items:
        is_self_initiated = items["trigger"].str.lower().str.contains("hoc")
        if not is_self_initiated.all():
            draft.drop_rows(is_self_initiated, "started by the participant")
    cleared_counts = {name: _clear_unset_sliders(draft, name) for name in draft.items.columns}
    if cleared_counts := {name: count for name, count in cleared_counts.items() if count}:
        values = format_count(sum(cleared_counts.values()), "value")
        draft.add_note(f"Emptied {values} of -1, below the scale of {', '.join(cleared_counts)}.")
    if "export_tz" in items:
        draft.add_note(f"Times are on the clock of {', '.join(items['export_tz'].unique())}.")


def _clear_unset_sliders(draft: TableDraft, name: str) -> int:
    """Clear the -1 of an untouched slider in column `name`, and return the number cleared.

    -1 is kept as an answer on a scale that has other negative values, or whose maximum is 1.
    """
    column = draft.items[name]
    other_values = set(column[mask_non_missing(column)]) - {"-1"}
    if other_values <= {"0", "1"} or not all(text.isdigit() for text in other_values):
        return 0
    draft.items[name] = column.replace("-1", "")
    return int((column == "-1").sum())


def _prepare_formr(draft: TableDraft) -> None:
    draft.add_note(
        "formr has no row for a prompt that was never opened, so compliance may be lower, "
        "and a prompt's time is when it was opened."
    )


PLAIN_LAYOUT = SourceLayout(
    "a plain table",
    signature=("participant", "scheduled_at"),
    participant=("participant",),
    time=("scheduled_at",),
    questionnaire=("questionnaire",),
)
GENERIC_LAYOUT = SourceLayout("a long table", signature=())
LAYOUTS = (
    PLAIN_LAYOUT,
    SourceLayout(
        "an m-Path export",
        signature=("connection_id", "question_list_name", "time_stamp_sent"),
        participant=("connection_id",),
        time=("time_stamp_scheduled", "time_stamp_sent"),
        answered=("time_stamp_stop",),
        questionnaire=("question_list_name",),
        metadata_columns=mpath.METADATA_COLUMNS,
        prepare=mpath.prepare_draft,
        has_short_rows=True,
    ),
    SourceLayout(
        "a SEMA3 export",
        signature=("participant_id", "scheduled_ts", "completed_ts"),
        participant=("participant_id",),
        time=("scheduled_ts",),
        answered=("completed_ts",),
        questionnaire=("survey_name", "survey_id"),
        metadata_columns=(
            *("participant_tz", "study_id", "study_name", "study_version", "survey_id", "trigger"),
            *("export_tz", "start_end", "rand_prob", "created_ts", "started_ts", "expired_ts"),
            *("uploaded_ts", "total_rt"),
        ),
        prepare=_prepare_sema3,
    ),
    SourceLayout(
        "a formr export",
        signature=("session", "created", "ended"),
        participant=("session",),
        time=("created",),
        answered=("ended",),
        metadata_columns=("session_id", "study_id", "iteration", "modified", "expired"),
        prepare=_prepare_formr,
    ),
    SourceLayout(
        "an openESM data set",
        signature=("id", "day", "beep"),
        participant=("id",),
        time=(
            *("scheduled_time", "time_scheduled", "scheduled", "creation_time", "sent_time"),
            *("timestamp", "datetime", "date_time", "start_time", "scheduled_at"),
        ),
        answered=("completion_time",),
        metadata_columns=("counter",),
        may_lack_times=True,
    ),
)
# A camel-case name that has been lowercased has no word boundaries left to normalise.
COLUMN_ALIASES = {
    name.replace("_", ""): name
    for layout in LAYOUTS
    for name in (*layout.signature, *layout.time, *layout.answered, *layout.metadata_columns)
} | {"timestamp": "timestamp", "datetime": "datetime"}
SIGNATURE_COLUMNS = frozenset(name for layout in LAYOUTS for name in layout.signature)


def detect_layout(names: Collection[str]) -> SourceLayout:
    """Return the first layout whose signature columns are all in `names`, or the generic layout."""
    return next(
        (layout for layout in LAYOUTS if all(name in names for name in layout.signature)),
        GENERIC_LAYOUT,
    )
