"""The command that predicts a treatment outcome from one row per person."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from joblib import parallel_config

from jitai.cli.common import (
    DATA_PANEL,
    ClusterOption,
    DatabaseOption,
    OutputDirectoryOption,
    SeedOption,
    StudyOption,
    create_progress_bar,
    print_table,
)
from jitai.core.errors import InputError
lazy from jitai.cli.stored_prognosis import attach_analysis, read_study_dataset
lazy from jitai.core.cluster import use_cluster
lazy from jitai.prognosis import recipes, report
lazy from jitai.prognosis.cohort import Roles, make_cohort
lazy from jitai.prognosis.input_files import PrognosisDataset, read_dataset
lazy from jitai.prognosis.run import run_prognosis
lazy from jitai.prognosis.supplementary import prepare_supplementary_analyses
lazy from jitai.tables.reader import normalise_column_name
lazy from jitai.tables.writing import write_csv

app = typer.Typer()
ListOptionValues = list[str] | None


def _create_table_option(help_text: str, *flags: str, **limits: Any) -> Any:
    return typer.Option(*flags, help=help_text, rich_help_panel="Input table", **limits)


def _create_recipe_option(help_text: str, *flags: str, **limits: Any) -> Any:
    return typer.Option(*flags, help=help_text, rich_help_panel="Recipe overrides", **limits)


def _create_report_option(help_text: str) -> Any:
    return typer.Option(help=help_text, rich_help_panel="Supplementary analyses")


@app.command("prognosis", rich_help_panel=DATA_PANEL)
def fit_prognosis(
    outcome: Annotated[
        str, typer.Option(help="A binary or numeric column, or a stored study's treatment outcome.")
    ],
    output_directory: OutputDirectoryOption,
    table: Annotated[
        Path | None,
        typer.Argument(help="A table with one row per person. By default, the stored study."),
    ] = None,
    database: DatabaseOption = None,
    study: StudyOption = None,
    attach: Annotated[
        bool,
        typer.Option(
            "--attach", help="Attach the prognosis to the study, to recommend care steps."
        ),
    ] = False,
    attach_to: Annotated[
        str | None, typer.Option(help="Attach the prognosis to this other study.")
    ] = None,
    recipe: Annotated[
        str, typer.Option(help="The recipe: default, resampling, lasso, screening or explained.")
    ] = "default",
    id_column: Annotated[
        str | None, _create_table_option("The column that identifies each person.", "--id")
    ] = None,
    labels: Annotated[
        Path | None, _create_table_option("A separate file that contains the outcome.")
    ] = None,
    join: Annotated[
        list[Path] | None, _create_table_option("Another file of predictors to join. Repeatable.")
    ] = None,
    predictors: Annotated[
        ListOptionValues, _create_table_option("Use only these columns as predictors.")
    ] = None,
    drop: Annotated[ListOptionValues, _create_table_option("Exclude these columns.")] = None,
    categorical: Annotated[
        ListOptionValues, _create_table_option("Numeric columns to treat as categories.")
    ] = None,
    positive: Annotated[
        str | None,
        _create_table_option("The positive class. By default, the last in sorted order."),
    ] = None,
    missing_as_failure: Annotated[
        bool,
        _create_table_option(
            "Count a missing outcome as the negative class.", "--missing-as-failure"
        ),
    ] = False,
    scale_by: Annotated[
        str | None, _create_table_option("Divide the numeric predictors by this column.")
    ] = None,
    unscaled: Annotated[
        ListOptionValues, _create_table_option("Predictors that --scale-by does not divide.")
    ] = None,
    known_from: Annotated[
        ListOptionValues,
        _create_table_option("COLUMN=WEEK: the week from which a predictor is known."),
    ] = None,
    models: Annotated[
        ListOptionValues,
        _create_recipe_option(
            "The models: logistic, elastic_net, lasso, small_forest, random_forest, xgboost."
        ),
    ] = None,
    resampling: Annotated[
        ListOptionValues,
        _create_recipe_option(
            "The resampling methods: repeated_cv, holdout, bootstrap, optimism_corrected."
        ),
    ] = None,
    repeats: Annotated[
        int | None, _create_recipe_option("Repeats of 10-fold cross-validation.", min=1, max=1000)
    ] = None,
    bootstraps: Annotated[
        int | None, _create_recipe_option("The number of bootstrap samples.", min=2, max=10_000)
    ] = None,
    permutations: Annotated[
        int | None,
        _create_recipe_option(
            "The number of permutations. 0 skips the permutation test.", min=0, max=100_000
        ),
    ] = None,
    settings: Annotated[
        int | None,
        _create_recipe_option(
            "The number of XGBoost hyperparameter settings to try.", min=1, max=1000
        ),
    ] = None,
    week: Annotated[
        int | None,
        _create_recipe_option("Use only the predictors that are known by this week.", min=0),
    ] = None,
    min_auc: Annotated[
        float | None,
        _create_recipe_option(
            "The AUC that the search for the earliest week requires.", min=0.5, max=1
        ),
    ] = None,
    correlate: Annotated[
        ListOptionValues,
        _create_report_option("Clinical scores to correlate with the predictions."),
    ] = None,
    control: Annotated[
        ListOptionValues,
        _create_report_option("Covariates to control for in partial correlations."),
    ] = None,
    transition: Annotated[
        ListOptionValues,
        _create_report_option("BEFORE,AFTER: two status columns to cross-tabulate."),
    ] = None,
    compare: Annotated[
        ListOptionValues, _create_report_option("A,B: two score columns whose AUCs are compared.")
    ] = None,
    explain: Annotated[
        ListOptionValues,
        _create_report_option("The IDs of people whose predictions are explained."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="The number of processes. By default, one per core.")
    ] = None,
    cluster: ClusterOption = None,
    seed: SeedOption = 0,
) -> None:
    """Predict a treatment outcome from one row per person. Lists are separated by commas."""
    recipe_options: dict[str, Any] = {
        "models": _parse_names(models) or None,
        "resamplings": _parse_names(resampling) or None,
        "inflated": recipes.OPTIMISM_CORRECTED in _parse_names(resampling),
        "repeats": repeats,
        "bootstraps": bootstraps,
        "permutations": permutations,
        "settings": settings,
        "week": week,
        "min_auc": min_auc,
        "seed": seed,
    }
    recipe_overrides = {name: value for name, value in recipe_options.items() if value is not None}
    resolved_recipe = replace(
        recipes.find_recipe(normalise_column_name(recipe)), **recipe_overrides
    )
    outcome, weeks, participant_ids = (
        normalise_column_name(outcome),
        dict(map(_parse_known_from, _split_values(known_from))),
        None,
    )
    if table:
        if (database or study) and not (attach or attach_to):
            raise InputError("With a table, --study and --database only say where to --attach it.")
        source, id_column = table.name, id_column and normalise_column_name(id_column)
        dataset = read_dataset(
            table,
            outcome,
            id_column=id_column,
            labels=labels,
            joined=join or (),
            ignored=_parse_names(drop),
        )
    else:
        if id_column or labels or join or weeks:
            raise InputError("--id, --labels, --join and --known-from go with a table.")
        name, study_dataset = read_study_dataset(database, study, outcome, week)
        source, weeks, participant_ids = (
            f"the study {name}",
            study_dataset.predictor_weeks,
            study_dataset.participant_ids,
        )
        dataset = PrognosisDataset(study_dataset.frame, list(weeks), study_dataset.notes)
        positive = positive or study_dataset.desirable_class
    if scale_by and (attach or attach_to):
        raise InputError("A study's predictors aren't scaled, so --scale-by can't be attached.")
    # A clinical score would correlate with a prediction made from it, and the later status of a
    # transition would leak the outcome, so neither is a predictor.
    excluded_columns = (
        *_parse_names(drop),
        *_parse_names(correlate),
        *_parse_names(transition)[1:],
    )
    roles = Roles(
        outcome,
        predictors=_parse_names(predictors) or dataset.predictor_columns,
        dropped=[name for name in excluded_columns if name != dataset.frame.index.name],
        categorical=_parse_names(categorical),
        weeks=weeks,
        positive=positive,
        missing_as_failure=missing_as_failure,
        scale_by=scale_by and normalise_column_name(scale_by),
        unscaled=_parse_names(unscaled),
    )
    cohort, notes = make_cohort(dataset.frame, roles)
    supplementary = prepare_supplementary_analyses(
        dataset.frame,
        cohort,
        resolved_recipe,
        correlate=_parse_names(correlate),
        control=_parse_names(control),
        transition=_parse_names(transition),
        compare=_parse_names(compare),
        explain=_split_values(explain),
    )
    with parallel_config(n_jobs=jobs or -1), use_cluster(cluster):
        analysis = run_prognosis(cohort, resolved_recipe, create_progress_bar)
    report.write_prognosis(analysis, output_directory, source, dataset.notes + notes, supplementary)
    if not table:
        write_csv(dataset.frame.reset_index(), output_directory / "people.csv")
    performance_table = analysis.build_performance_table()
    print_table(performance_table.columns.tolist(), performance_table.itertuples(index=False))
    for line in (*dataset.notes, *notes, *report.list_warnings(analysis)):
        print(line, file=sys.stderr)
    print(report.describe_result(analysis))
    print(f"The report is {output_directory / 'report.html'}")
    if attach or attach_to:
        print(attach_analysis(database, attach_to or study, analysis, source, participant_ids))


def _split_values(options: ListOptionValues) -> list[str]:
    return [part.strip() for option in options or () for part in option.split(",") if part.strip()]


def _parse_names(options: ListOptionValues) -> tuple[str, ...]:
    """Split comma-separated option values, and normalise each as a column name."""
    return tuple(map(normalise_column_name, _split_values(options)))


def _parse_known_from(text: str) -> tuple[str, int]:
    name, _, week = text.rpartition("=")
    if not _parse_names([name]) or not week.strip().isdecimal():
        raise InputError(f"--known-from takes COLUMN=WEEK, such as binges=4, not {text!r}.")
    return _parse_names([name])[0], int(week)
