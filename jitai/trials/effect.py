"""Estimates the causal excursion effect from a trial's decision points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jitai.core.errors import InputError
from jitai.tables.reader import normalise_column_name
from jitai.trials.sources import DecisionPoints
from jitai_models.trials.estimators import (
    EffectFit,
    EffectInterval,
    EstimationError,
    TrialData,
    fit_emee,
    fit_wcls,
    standardise_columns,
)
lazy from jitai_models.trials.nonresponse import compute_response_weights

ESTIMATORS = {"wcls": fit_wcls, "emee": fit_emee}
ARM_NAMES = {1: "treated", 0: "untreated"}
MAX_CATEGORIES = 50


@dataclass(frozen=True)
class EffectOptions:
    """The options of an effect estimate.

    `method` defaults to EMEE if every outcome is 0 or 1, and to WCLS otherwise. `numerator` has the
    same default as in MRTAnalysis.
    """

    controls: Sequence[str] = ()
    moderators: Sequence[str] = ()
    numerator: float | None = None
    method: str | None = None
    weight_responses: bool = False


@dataclass(frozen=True)
class ArmSummary:
    """The decision point counts and mean outcome of one arm. The field names are `--json` keys.

    `reported` counts the outcomes that are known only from a self-initiated report.
    """

    name: str
    points: int
    missing: int
    reported: int
    mean: float


@dataclass(frozen=True, eq=False)
class EffectResult:
    """An estimated effect with its inputs.

    `average` is the effect without moderators. `incomplete_count` is the number of decision points
    that were excluded for a missing covariate.
    """

    points: DecisionPoints
    method: str
    trial: TrialData
    fit: EffectFit
    average: EffectInterval
    controls: list[str]
    moderators: list[str]
    arms: list[ArmSummary]
    incomplete_count: int
    is_weighted: bool

    @property
    def participant_count(self) -> int:
        return len(np.unique(self.trial.participant))

    def list_terms(self) -> list[tuple[str, EffectInterval]]:
        """Return the name and interval of the intercept and of each moderator."""
        return list(zip(["intercept", *self.moderators], self.fit.estimate_terms(), strict=True))


def estimate_effect(points: DecisionPoints, options: EffectOptions) -> EffectResult:
    """Estimate the effect. Raise `InputError` if the data cannot identify it."""
    if points.rows.empty:
        raise InputError(f"{points.source} has no available decision points, so no draw was made.")
    arms = [
        _summarise_arm(name, points.rows[points.rows["treatment"] == arm])
        for arm, name in ARM_NAMES.items()
    ]
    is_complete = _find_complete_rows(points.covariates)
    is_usable = is_complete & points.rows["is_outcome_due"]
    rows, covariates = points.rows[is_usable], points.covariates[is_usable]
    is_known = rows["outcome"].notna()
    if options.weight_responses:
        # Only episodes are self-reported, and the weights already account for these missed prompts.
        is_known &= ~rows["reported"]
    for arm, name in ARM_NAMES.items():
        if not (rows["treatment"][is_known] == arm).any():
            raise InputError(f"No {name} decision point has a known outcome to compare.")
    controls = _build_terms(covariates[is_known], options.controls)
    moderators = _build_terms(covariates[is_known], options.moderators)
    trial = TrialData(
        participant=pd.factorize(rows["participant"][is_known])[0].astype(float),
        outcome=rows["outcome"][is_known].to_numpy(float),
        treatment=rows["treatment"][is_known].to_numpy(float),
        probability=rows["probability"][is_known].to_numpy(float),
        controls=controls.to_numpy(float),
        moderators=moderators.to_numpy(float),
        numerator=_choose_numerator(options.numerator, rows["probability"]),
    )
    if options.weight_responses:
        weight_inputs = (
            is_known.to_numpy(),
            rows["treatment"].to_numpy(),
            _dummy_code(covariates).to_numpy(float),
        )
        trial = replace(trial, weight=compute_response_weights(*weight_inputs)[is_known])
    method = _choose_method(options.method, trial)
    fit, average = _fit_estimator(method, trial)
    names = list(controls.columns), list(moderators.columns)
    incomplete_count = int((~is_complete).sum())
    return EffectResult(
        points,
        method,
        trial,
        fit,
        average,
        *names,
        arms,
        incomplete_count,
        options.weight_responses,
    )


def _summarise_arm(name: str, rows: pd.DataFrame) -> ArmSummary:
    outcome = rows["outcome"]
    missing_count, reported_count = int(outcome.isna().sum()), int(rows["reported"].sum())
    return ArmSummary(name, len(rows), missing_count, reported_count, float(outcome.mean()))


def _find_complete_rows(covariates: pd.DataFrame) -> pd.Series:
    for name, column in covariates.items():
        if column.isna().all():
            raise InputError(f"{name!r} is empty at every available decision point.")
    return covariates.notna().all(axis="columns")


def _choose_numerator(numerator: float | None, probability: pd.Series) -> float:
    if numerator is not None and not 0 < numerator < 1:
        raise InputError(f"--numerator must be between 0 and 1, not {numerator:g}.")
    return numerator or (float(probability.iloc[0]) if probability.nunique() == 1 else 0.5)


def _choose_method(method: str | None, trial: TrialData) -> str:
    is_binary = np.isin(trial.outcome, [0, 1]).all()
    if method == "emee" and not is_binary:
        raise InputError("EMEE needs an outcome of 0 and 1. Use --method wcls for this one.")
    return method or ("emee" if is_binary else "wcls")


def _dummy_code(covariates: pd.DataFrame) -> pd.DataFrame:
    """Dummy-code categories, with the alphabetically first as the reference."""
    if covariates.columns.empty:
        return covariates
    return pd.get_dummies(covariates, prefix_sep="=", drop_first=True, dtype=float)


def _build_terms(covariates: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    selected_covariates = covariates[list(dict.fromkeys(map(normalise_column_name, names)))]
    for name, column in selected_covariates.items():
        if column.nunique() < 2:
            raise InputError(f"{name!r} is the same at every decision point in use. Leave it out.")
        if not pd.api.types.is_numeric_dtype(column):
            _check_categories(column)
    terms = _dummy_code(selected_covariates)
    scaled = standardise_columns(terms.to_numpy(float))
    for count, name in enumerate(terms.columns, 1):
        if np.linalg.matrix_rank(scaled[:, :count], rtol=1e-6) < count:
            raise InputError(f"{name!r} repeats what the columns before it say. Leave it out.")
    return terms


def _check_categories(column: pd.Series) -> None:
    counts = column.value_counts()
    if len(counts) > MAX_CATEGORIES:
        raise InputError(f"{column.name!r} is text with over {MAX_CATEGORIES} categories.")
    if counts.iloc[-1] == 1:
        raise InputError(
            f"{column.name!r} is {counts.index[-1]!r} at just one decision point. "
            "Correct its spelling, or merge it with another category."
        )


def _fit_estimator(method: str, trial: TrialData) -> tuple[EffectFit, EffectInterval]:
    """Return the fit with moderators, and the average effect from a fit without them."""
    estimator = ESTIMATORS[method]
    try:
        fit = average = estimator(trial)
        if trial.moderators.size:
            average = estimator(replace(trial, moderators=trial.moderators[:, :0]))
    except EstimationError as error:
        raise InputError(f"The effect can't be estimated: {error}.") from None
    return fit, average.estimate_terms()[0]
