"""The command that recomputes stored decisions and model versions."""

import typer

from jitai.cli.common import (
    DATA_PANEL,
    DatabaseOption,
    StudyOption,
    create_progress_bar,
    open_study_data,
)
lazy from jitai.decisions.risk.verification import (
    VerificationResult,
    verify_decisions,
    verify_model_versions,
)

MAX_LISTED_IDS = 20

app = typer.Typer()


@app.command("verify", rich_help_panel=DATA_PANEL)
def verify_study(database: DatabaseOption = None, study: StudyOption = None) -> None:
    """Recompute stored decisions and model versions, and report those that differ."""
    with open_study_data(database, study, "verify") as (source_database, study_row):
        decision_result = verify_decisions(
            source_database, study_row.id, create_progress_bar("Verifying decisions")
        )
        _print_result("Decisions", decision_result)
        version_result = verify_model_versions(
            source_database, study_row.id, create_progress_bar("Verifying model versions")
        )
        _print_result("Model versions", version_result)
    if decision_result.mismatched_ids or version_result.mismatched_ids:
        raise typer.Exit(1)


def _print_result(title: str, result: VerificationResult) -> None:
    mismatched_ids = result.mismatched_ids
    print(
        f"{title}: {result.match_count:,} matched, {len(mismatched_ids):,} differed, "
        f"{result.skip_counts.total():,} could not be checked."
    )
    if mismatched_ids:
        omitted_count = len(mismatched_ids) - MAX_LISTED_IDS
        suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        print(f"  IDs that differ: {', '.join(map(str, mismatched_ids[:MAX_LISTED_IDS]))}{suffix}.")
    for reason, count in result.skip_counts.items():
        print(f"  {count:,} not checked: {reason}.")
