"""The training rows of one split, preprocessed once for all models."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from jitai_models.metrics import count_minority_class
from jitai_models.prognosis.cohort import PrognosisCohort
from jitai_models.prognosis.fitted import LinearModel
from jitai_models.prognosis.preprocessing import Preprocessing
from jitai_models.state import Array

TUNING_FOLDS = 5
type Split = tuple[Array, Array]


@dataclass(frozen=True)
class TrainingOptions:
    """The options that all models share during training."""

    preprocessing: Preprocessing = Preprocessing()  # noqa: RUF009 - it is frozen
    # The number of XGBoost hyperparameter candidates.
    candidate_count: int = 1
    # Whether to give both classes equal total weight.
    balance_classes: bool = False
    seed: int = 0


class TrainingData:
    """The imputed columns `x`, shape (rows, columns), and outcomes `y` of the training `rows`."""

    def __init__(self, cohort: PrognosisCohort, rows: Array, options: TrainingOptions) -> None:
        self.rows, self.options, self.seed = rows, options, options.seed
        self.is_binary, self.columns = cohort.is_binary, cohort.columns
        self.y = cohort.outcome[rows]
        expanded = self.columns.expand_values(cohort.values[rows])
        self.imputation = options.preprocessing.fit_imputation(expanded, self.seed)
        self.x = self.imputation.impute(expanded)
        self.kept_columns = options.preprocessing.select_columns(self.x, self.columns)
        self.mean = self.x[:, self.kept_columns].mean(axis=0)
        self.sd = self.x[:, self.kept_columns].std(axis=0)

    def prepare_values(self, values: Array) -> Array:
        """One-hot encode `values`, shape (people, predictors), and impute as in training."""
        return self.imputation.impute(self.columns.expand_values(values))

    @cached_property
    def z_scores(self) -> Array:
        """The standardised kept columns, shape (rows, kept columns)."""
        return np.asarray((self.x[:, self.kept_columns] - self.mean) / self.sd)

    @cached_property
    def weights(self) -> Array | None:
        """Class-balancing sample weights, or None without `balance_classes`."""
        if not self.options.balance_classes:
            return None
        return np.asarray(0.5 / np.where(self.y, self.y.mean(), 1 - self.y.mean()))

    @cached_property
    def folds(self) -> list[Split]:
        """The inner folds for tuning, grouped by person.

        Bootstrap duplicates of a person stay in one fold, because splitting them favours
        overfitting.
        """
        people, first_rows = np.unique(self.rows, return_index=True)
        folds = make_folds(self.y[first_rows], self.is_binary, TUNING_FOLDS, self.seed)
        held_out = [np.isin(self.rows, people[test]) for _, test in folds]
        return [(np.flatnonzero(~test), np.flatnonzero(test)) for test in held_out]

    def unscale_model(
        self, model_class: type[LinearModel], slopes: Array, intercept: Array | float
    ) -> LinearModel:
        """Convert a model fitted on `z_scores` to a model on all unscaled columns."""
        all_slopes = np.zeros(self.x.shape[1])
        all_slopes[self.kept_columns] = np.ravel(slopes) / self.sd
        return model_class(
            all_slopes, float(np.ravel(intercept)[0] - all_slopes[self.kept_columns] @ self.mean)
        )


def make_folds(outcome: Array, is_binary: bool, fold_count: int, seed: int) -> list[Split]:
    """Return shuffled folds. For a binary outcome, use fewer if each must hold both classes."""
    if not is_binary:
        return list(KFold(fold_count, shuffle=True, random_state=seed).split(outcome))
    fold_count = min(fold_count, count_minority_class(outcome))
    return list(
        StratifiedKFold(fold_count, shuffle=True, random_state=seed).split(outcome, outcome)
    )
