"""Resampling schemes, and evaluation of models that are fitted from scratch on each split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
from joblib import Parallel, delayed
from sklearn import config_context
from sklearn.model_selection import LeaveOneOut, train_test_split
from threadpoolctl import threadpool_limits

from jitai_models.evaluation.parallel import ProgressWrapper
from jitai_models.metrics import count_minority_class
from jitai_models.prognosis import catalogue
from jitai_models.prognosis.cohort import PrognosisCohort
from jitai_models.prognosis.fitted import FittedModel, LinearModel
from jitai_models.prognosis.training import Split, TrainingData, TrainingOptions, make_folds
from jitai_models.state import Array

FOLD_COUNT = 10
HOLDOUT_FRACTION = 0.25
# The maximum number of array elements in one prediction batch for permutation importance.
MAX_BATCH_CELLS = 2_000_000


@dataclass(frozen=True)
class SplitResult:
    """The predictions of one model on one split, with the split's row indices."""

    train: Array
    test: Array
    predicted: Array  # for all rows, including the training rows
    importance: Array | None  # by predictor
    selected: Array | None  # by predictor, for a linear model


type ResultsByModel = dict[str, list[SplitResult]]


def make_repeated_folds(
    cohort: PrognosisCohort, repeats: int, seed: int, count: int = FOLD_COUNT
) -> list[Split]:
    """Return the splits of `repeats` rounds of k-fold cross-validation, with k = `count`."""
    seeds = np.random.default_rng(seed).integers(2**31, size=repeats).tolist()
    return [
        fold
        for repeat_seed in seeds
        for fold in make_folds(cohort.outcome, cohort.is_binary, count, repeat_seed)
    ]


def make_bootstrap_splits(cohort: PrognosisCohort, count: int, seed: int) -> list[Split]:
    """Return `count` bootstrap samples, each with its out-of-bag rows as the test set.

    A sample is redrawn if either side has too few rows, or too few of a class.
    """
    rng, all_rows = np.random.default_rng(seed), np.arange(len(cohort.outcome))
    splits: list[Split] = []
    while len(splits) < count:
        train = rng.choice(all_rows, len(all_rows))
        test = np.setdiff1d(all_rows, train)
        in_bag, out_of_bag = np.delete(cohort.outcome, test), cohort.outcome[test]
        if (
            count_minority_class(in_bag) > 1 and count_minority_class(out_of_bag)
            if cohort.is_binary
            else len(test)
        ):
            splits.append((train, test))
    return splits


def make_holdout_split(cohort: PrognosisCohort, seed: int) -> Split:
    """Return one train/test split, stratified if the outcome is binary."""
    train, test = train_test_split(
        np.arange(len(cohort.outcome)),
        test_size=HOLDOUT_FRACTION,
        stratify=cohort.outcome if cohort.is_binary else None,
        random_state=seed,
    )
    return np.sort(train), np.sort(test)


def make_leave_one_out_splits(cohort: PrognosisCohort) -> list[Split]:
    """Return one split per person, with that person as the test set."""
    return list(LeaveOneOut().split(cohort.outcome))


def evaluate_splits(
    cohort: PrognosisCohort,
    splits: Sequence[Split],
    models: Sequence[str],
    method: TrainingOptions,
    *,
    importance: bool = False,
    progress: ProgressWrapper = iter,
) -> ResultsByModel:
    """Evaluate `models` on every split, in as many processes as `parallel_config` allows."""
    jobs = (
        delayed(evaluate_split)(cohort, split, models, method, importance)
        for split in progress(splits)
    )
    with threadpool_limits(1):
        by_split = Parallel()(jobs)
    return {model: [results[model] for results in by_split] for model in models}


def evaluate_models(
    cohort: PrognosisCohort,
    training: TrainingData,
    test: Array,
    models: Sequence[str],
    importance: bool,
) -> dict[str, SplitResult]:
    """Fit each of `models` on `training`, and predict for the whole cohort."""
    x, results = training.prepare_values(cohort.values), {}
    for name in models:
        model = catalogue.fit_model(name, training)
        results[name] = SplitResult(
            training.rows,
            test,
            model.predict(x),
            _compute_permutation_importance(model, x[test], cohort.outcome[test], training)
            if importance
            else None,
            cohort.columns.sum_by_predictor(np.abs(model.slopes)) > 0
            if isinstance(model, LinearModel)
            else None,
        )
    return results


def average_out_of_fold(results: Sequence[SplitResult]) -> Array:
    """Return each person's mean out-of-fold prediction, or NaN if they were never held out."""
    total, count = np.zeros((2, len(results[0].predicted)))
    for result in results:
        total[result.test] += result.predicted[result.test]
        count[result.test] += 1
    return np.asarray(total / np.where(count, count, np.nan))


def evaluate_split(
    cohort: PrognosisCohort,
    split: Split,
    models: Sequence[str],
    method: TrainingOptions,
    importance: bool,
) -> dict[str, SplitResult]:
    """Preprocess one split's training rows, and evaluate `models` on it."""
    # The cohort is already validated. scikit-learn would repeat that for each tree and equation.
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return evaluate_models(
            cohort, TrainingData(cohort, split[0], method), split[1], models, importance
        )


def _compute_permutation_importance(
    model: FittedModel, x: Array, outcome: Array, training: TrainingData
) -> Array:
    """Return each predictor's permutation importance: the increase in held-out squared error."""
    order = np.random.default_rng(training.seed).permutation(len(x))
    x, outcome = x[order], outcome[order]
    errors = [
        ((model.predict(batch.reshape(-1, x.shape[1])).reshape(-1, len(x)) - outcome) ** 2).mean(1)
        for batch in _iter_permuted_batches(x, training.columns.predictor_index)
    ]
    return np.asarray(np.concatenate(errors) - np.mean((model.predict(x) - outcome) ** 2))


def _iter_permuted_batches(x: Array, predictor_index: Array) -> Iterator[Array]:
    """Yield arrays (predictors, people, columns): copies of `x` with one predictor permuted."""
    batch_size = max(MAX_BATCH_CELLS // x.size, 1)
    for predictors in batched(np.unique(predictor_index), batch_size, strict=False):
        is_permuted = predictor_index == np.array(predictors)[:, None, None]
        yield np.where(is_permuted, np.roll(x, 1, axis=0), x)
