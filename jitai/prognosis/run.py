"""The prognosis pipeline: resample, select a model, test it against chance, and fit it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from jitai.core.errors import InputError
from jitai.prognosis import recipes
from jitai.prognosis.analysis import PrognosisAnalysis, ScreeningResult, WeekSearchResult
from jitai.prognosis.recipes import Recipe
from jitai_models.evaluation.parallel import ProgressWrapper
from jitai_models.prognosis import boosting, catalogue, performance, resampling
from jitai_models.prognosis.catalogue import PROGNOSIS_MODELS
from jitai_models.prognosis.classification import estimate_classification_rates
from jitai_models.prognosis.cohort import PrognosisCohort
from jitai_models.prognosis.fitted import LinearModel, SmallForest
from jitai_models.prognosis.performance import MetricEstimates
from jitai_models.prognosis.resampling import ResultsByModel, SplitResult
from jitai_models.prognosis.selection import (
    SIGNIFICANCE_LEVEL,
    select_candidate,
    select_earliest_week,
)
from jitai_models.prognosis.stored import Prognosis, PrognosisMetadata, ReferenceCohort
from jitai_models.prognosis.training import Split, TrainingData
from jitai_models.prognosis.univariate import find_leaking_predictors


def run_prognosis(
    cohort: PrognosisCohort,
    recipe: Recipe,
    progress: Callable[[str], ProgressWrapper] = lambda _: iter,
) -> PrognosisAnalysis:
    """Run `recipe` on `cohort`, with as many processes as `joblib.parallel_config` allows.

    `progress` takes a stage's description and returns a wrapper for its steps. Raise InputError if
    the recipe does not suit the cohort, or no predictor is usable.
    """
    recipe = recipes.resolve_recipe(recipe, cohort)
    cohort, search = _restrict_to_week(cohort, recipe, progress)
    full_training_data = TrainingData(
        cohort, np.arange(len(cohort.people)), recipe.training_options
    )
    if not len(full_training_data.kept_columns):
        raise InputError("There is no usable predictor: each is nearly the same for everyone.")
    filtered_out = np.delete(
        cohort.names, cohort.columns.predictor_index[full_training_data.kept_columns]
    ).tolist()
    analysis = PrognosisAnalysis(
        cohort, recipe, search, find_leaking_predictors(cohort), filtered_out
    )
    if recipes.REPEATED_CV in recipe.resamplings:
        _cross_validate(analysis, progress("Cross-validating"))
    if recipes.HOLDOUT in recipe.resamplings:
        _run_holdout(analysis)
    if {recipes.BOOTSTRAP, recipes.OPTIMISM_CORRECTED} & {*recipe.resamplings}:
        _run_bootstrap(analysis, full_training_data, progress("Bootstrapping"))
    if recipe.core == "lasso":
        _run_leave_one_out(analysis, progress("Leaving one out"))
    if recipe.permutations:
        tested_models = [recipe.core] if recipe.core else recipe.models
        analysis.permutation_p = performance.run_permutation_test(
            cohort,
            tested_models,
            recipe.training_options,
            recipe.permutations,
            progress("Shuffling"),
        )
    analysis.prognosis = _fit_final_model(analysis, full_training_data)
    return analysis


def _restrict_to_week(
    cohort: PrognosisCohort, recipe: Recipe, progress: Callable[[str], ProgressWrapper]
) -> tuple[PrognosisCohort, WeekSearchResult | None]:
    """Keep the predictors known by the recipe's week, or by the earliest predictive week."""
    if recipe.week is not None:
        if recipe.week < min(cohort.weeks):
            raise InputError(f"There is no usable predictor by week {recipe.week}.")
        return cohort.select_known_by_week(recipe.week), None
    if recipe.core != "small_forest" or len(cohort.weeks) == 1:
        return cohort, None
    # Each week is another comparison, so the intervals have a Bonferroni correction.
    level, folds = 1 - SIGNIFICANCE_LEVEL / len(cohort.weeks), _create_folds(cohort, recipe)
    results = {
        week: resampling.evaluate_splits(
            cohort.select_known_by_week(week),
            folds,
            [recipe.core],
            recipe.training_options,
            progress=progress(f"Trying week {week}"),
        )[recipe.core]
        for week in cohort.weeks
    }
    performance_by_week = {
        week: performance.estimate_cross_validated(cohort, split_results, level)
        for week, split_results in results.items()
    }
    selection = select_candidate(
        cohort, results, performance_by_week, partial(select_earliest_week, min_auc=recipe.min_auc)
    )
    aucs = {week: estimates["auc"] for week, estimates in performance_by_week.items()}
    return cohort.select_known_by_week(selection.winner), WeekSearchResult(aucs, selection)


def _create_folds(cohort: PrognosisCohort, recipe: Recipe) -> list[Split]:
    return resampling.make_repeated_folds(cohort, recipe.repeats, recipe.seed)


def _record_results(
    analysis: PrognosisAnalysis,
    resampling_name: str,
    results: ResultsByModel,
    score: Callable[[list[SplitResult]], MetricEstimates],
) -> None:
    analysis.results[resampling_name] = results
    analysis.performance[resampling_name] = {
        model: score(split_results) for model, split_results in results.items()
    }


def _cross_validate(analysis: PrognosisAnalysis, progress: ProgressWrapper) -> None:
    cohort, recipe = analysis.cohort, analysis.recipe
    splits = _create_folds(cohort, recipe)
    results = resampling.evaluate_splits(
        cohort, splits, recipe.models, recipe.training_options, importance=True, progress=progress
    )
    _record_results(
        analysis,
        recipes.REPEATED_CV,
        results,
        lambda split_results: performance.estimate_cross_validated(cohort, split_results),
    )


def _run_holdout(analysis: PrognosisAnalysis) -> None:
    cohort, recipe = analysis.cohort, analysis.recipe
    train, test = resampling.make_holdout_split(cohort, recipe.seed)
    training = TrainingData(cohort, train, recipe.training_options)
    result_by_model = resampling.evaluate_models(
        cohort, training, test, recipe.models, importance=True
    )
    results = {model: [result] for model, result in result_by_model.items()}
    _record_results(
        analysis,
        recipes.HOLDOUT,
        results,
        lambda split_results: performance.estimate_holdout(cohort, split_results[0]),
    )
    if recipe.core == "xgboost" and len(training.kept_columns):
        boosted = boosting.fit_xgboost(training)
        shap, ranking = boosted.compute_shap_values(training.x), boosting.rank_predictors(training)
        analysis.screening = ScreeningResult(boosted.search_results, train, shap, ranking)


def _run_bootstrap(
    analysis: PrognosisAnalysis, full_training_data: TrainingData, progress: ProgressWrapper
) -> None:
    cohort, recipe = analysis.cohort, analysis.recipe
    splits = resampling.make_bootstrap_splits(cohort, recipe.bootstraps, recipe.seed)
    results = resampling.evaluate_splits(
        cohort, splits, recipe.models, recipe.training_options, progress=progress
    )
    if recipes.BOOTSTRAP in recipe.resamplings:
        _record_results(
            analysis,
            recipes.BOOTSTRAP,
            results,
            lambda split_results: performance.estimate_out_of_bag(cohort, split_results),
        )
    if recipes.OPTIMISM_CORRECTED in recipe.resamplings:
        models = [
            name
            for name in recipe.models
            if recipe.inflated or not PROGNOSIS_MODELS[name].memorises_rows
        ]
        apparent = resampling.evaluate_models(
            cohort, full_training_data, full_training_data.rows, models, importance=False
        )
        for model in models:
            resampling_name = (
                recipes.OPTIMISM_INFLATED
                if PROGNOSIS_MODELS[model].memorises_rows
                else recipes.OPTIMISM_CORRECTED
            )
            corrected = performance.estimate_optimism_corrected(
                cohort, results[model], apparent[model]
            )
            analysis.performance.setdefault(resampling_name, {})[model] = corrected


def _run_leave_one_out(analysis: PrognosisAnalysis, progress: ProgressWrapper) -> None:
    """Compute the lasso's leave-one-out probabilities and classification rates, but no AUC.

    The classes are balanced, because leaving out an event would otherwise lower its own prediction.
    """
    cohort, method = (
        analysis.cohort,
        replace(analysis.recipe.training_options, balance_classes=True),
    )
    splits = resampling.make_leave_one_out_splits(cohort)
    results = resampling.evaluate_splits(cohort, splits, ["lasso"], method, progress=progress)
    probability = resampling.average_out_of_fold(results["lasso"])
    _record_results(
        analysis,
        recipes.LEAVE_ONE_OUT,
        results,
        lambda _: estimate_classification_rates(cohort.outcome, probability),
    )


def _fit_final_model(
    analysis: PrognosisAnalysis, full_training_data: TrainingData
) -> Prognosis | None:
    cohort, recipe = analysis.cohort, analysis.recipe
    storable_models = [name for name in recipe.models if PROGNOSIS_MODELS[name].is_storable]
    if not storable_models:
        return None
    selected = analysis.select_model(
        [recipe.core] if recipe.core in storable_models else storable_models
    )
    name = selected.model
    model = catalogue.fit_model(name, full_training_data)
    assert isinstance(model, LinearModel | SmallForest)
    metadata = PrognosisMetadata(
        model=name,
        outcome=cohort.outcome_name,
        classes=cohort.classes,
        predictors=cohort.predictors,
        performance=selected.performance,
        resampling=recipe.selection_resampling,
        beats_chance=selected.is_above_chance,
        flagged=tuple(analysis.flagged),
    )
    mean_and_sd = full_training_data.x.mean(axis=0), full_training_data.x.std(axis=0)
    reference = ReferenceCohort(
        cohort.values, cohort.outcome, analysis.get_out_of_fold_predictions(name), *mean_and_sd
    )
    return Prognosis(metadata, full_training_data.imputation, model, reference)
