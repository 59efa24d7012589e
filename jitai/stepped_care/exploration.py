"""What-if exploration: explain a prognosis for a real or hypothetical participant."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sqlmodel import Session, select

from jitai.core.errors import InputError
from jitai.prognosis.range_formatting import format_flip_value, format_guaranteed_range
from jitai.protocol import Protocol
from jitai.protocol.answers import MAX_MAGNITUDE
from jitai.stepped_care.predictors import PredictorValue, list_predictor_columns
from jitai.stepped_care.prognoses import (
    find_prognosis,
    get_unusable_reason,
    load_prognosis,
    predicts_desirable_outcome,
)
from jitai.stepped_care.scoring import select_care_step
from jitai.store import Recommendation
from jitai.study.lookup import find_participant, get_current_protocol
from jitai_models.intervals import Estimate
from jitai_models.prognosis.classification import estimate_classification_rates, estimate_proportion
from jitai_models.prognosis.explaining import PredictorRange, PrognosisExplanation, explain
from jitai_models.prognosis.stored import Prognosis


@dataclass(frozen=True)
class GuaranteedRange:
    """The values in (`low`, `high`], where None is unbounded, or a category's `labels`."""

    low: float | None
    high: float | None
    labels: tuple[str, ...]
    description: str


@dataclass(frozen=True)
class PredictorSlider:
    """One predictor's control. `low` and `high` span the cohort's values and the current one.

    A categorical predictor has `labels` instead. `flip_to` is its counterfactual value.
    """

    name: str
    description: str
    value: float | str
    z: float | None
    imputed: bool
    low: float
    high: float
    labels: tuple[str, ...]
    guarantee: GuaranteedRange | None
    flip_to: float | str | None
    flip_text: str | None
    # A linear model's term, positive towards the good outcome. None for a forest.
    contribution: float | None


@dataclass(frozen=True)
class GroupPerformance:
    """A group's rate of good outcomes, and the accuracy of its out-of-fold predictions."""

    person_count: int
    good_outcome_rate: Estimate
    accuracy: Estimate


@dataclass(frozen=True)
class PrognosisExploration:
    """A prediction with its explanation.

    `probability` is that of a good outcome, and `step` is the care step that it reaches before any
    safeguard applies. `is_good_outcome` cannot change while each slider that has a guaranteed range
    stays within it. `agreement` is the proportion of a forest's trees that predict the same class.
    """

    probability: float
    is_good_outcome: bool
    step: str | None
    sliders: list[PredictorSlider]
    guaranteed: bool
    shortest: bool
    flip_is_smallest: bool
    agreement: float | None
    auc: Estimate
    overall: GroupPerformance
    similar: GroupPerformance
    # All input values, including predictors that are only used to impute others.
    predictor_values: dict[str, PredictorValue]


def explore_prognosis(
    session: Session,
    study_id: int,
    prognosis_id: int,
    code: str | None = None,
    changes: Sequence[str] = (),
) -> PrognosisExploration:
    """Explain the prediction for participant `code` as scored, or else for typical values.

    Each of `changes` overrides a predictor, as `name=value`. An empty value means missing.
    """
    _, protocol = get_current_protocol(session, study_id)
    prognosis = load_prognosis(find_prognosis(session, study_id, prognosis_id))
    if reason := get_unusable_reason(protocol, prognosis.card):
        raise InputError(f"This prognosis can't be used. {reason}")
    initial_values = (
        _load_scored_predictors(session, study_id, prognosis_id, code)
        if code
        else _build_typical_predictors(prognosis)
    )
    initial_values = _normalise_categories(prognosis, initial_values)
    predictor_values = initial_values | dict(_parse_change(prognosis, text) for text in changes)
    return _build_exploration(protocol, prognosis, predictor_values)


def _build_exploration(
    protocol: Protocol, prognosis: Prognosis, predictor_values: Mapping[str, PredictorValue]
) -> PrognosisExploration:
    explanation, reference = explain(prognosis, predictor_values), prognosis.reference
    predicts_good_outcome = predicts_desirable_outcome(protocol, prognosis.card)
    probability = explanation.probability if predicts_good_outcome else 1 - explanation.probability
    has_prediction = ~np.isnan(reference.out_of_fold)
    accuracy = estimate_classification_rates(
        reference.observed[has_prediction], reference.out_of_fold[has_prediction]
    )["accuracy"]
    rate, similar = estimate_proportion(reference.observed), explanation.similar
    return PrognosisExploration(
        probability=probability,
        is_good_outcome=explanation.prediction == predicts_good_outcome,
        step=select_care_step(protocol, probability),
        sliders=[
            _build_slider(protocol, prognosis, explanation, index) for index in prognosis.used
        ],
        guaranteed=explanation.ranges is not None,
        shortest=explanation.shortest,
        flip_is_smallest=explanation.flip_is_smallest,
        agreement=explanation.agreement,
        auc=prognosis.card.performance["auc"],
        overall=GroupPerformance(
            len(has_prediction),
            rate if predicts_good_outcome else _compute_complement(rate),
            accuracy,
        ),
        similar=GroupPerformance(
            similar.people,
            similar.rate if predicts_good_outcome else _compute_complement(similar.rate),
            similar.accuracy,
        ),
        predictor_values=dict(predictor_values),
    )


def _build_slider(
    protocol: Protocol, prognosis: Prognosis, explanation: PrognosisExplanation, index: int
) -> PredictorSlider:
    metadata, cohort_values = prognosis.card, prognosis.reference.values[:, index]
    name, labels = metadata.predictors[index].name, metadata.predictors[index].labels
    reading, value_range = explanation.readings[name], (explanation.ranges or {}).get(name)
    slider_values = (
        cohort_values if isinstance(reading.value, str) else np.append(cohort_values, reading.value)
    )
    contribution, flip_to = (explanation.contributions or {}).get(name), explanation.flip.get(name)
    return PredictorSlider(
        name=name,
        description=list_predictor_columns(protocol, metadata.week)[name].description.replace(
            "_", " "
        ),
        value=reading.value,
        z=reading.z,
        imputed=reading.imputed,
        low=float(np.nanmin(slider_values)),
        high=float(np.nanmax(slider_values)),
        labels=labels,
        guarantee=_build_guaranteed_range(value_range) if value_range else None,
        flip_to=flip_to,
        flip_text=None if flip_to is None else format_flip_value(reading.value, flip_to),
        contribution=contribution
        and float(
            contribution if predicts_desirable_outcome(protocol, metadata) else -contribution
        ),
    )


def _load_scored_predictors(
    session: Session, study_id: int, prognosis_id: int, code: str
) -> dict[str, PredictorValue]:
    query = select(Recommendation).filter_by(
        prognosis_id=prognosis_id, participant_id=find_participant(session, study_id, code).id
    )
    if row := session.exec(query).first():
        return row.predictors
    raise InputError(f"{code} has not been scored by this prognosis.")


def _normalise_categories(
    prognosis: Prognosis, predictor_values: dict[str, PredictorValue]
) -> dict[str, PredictorValue]:
    """Replace categories that the model never saw with None, so that the values round-trip."""
    encoded_values = prognosis.encode_people(pd.DataFrame([predictor_values]))[0]
    return predictor_values | {
        predictor.name: None if np.isnan(level_index) else predictor.levels[int(level_index)]
        for predictor, level_index in zip(prognosis.card.predictors, encoded_values, strict=True)
        if predictor.levels
    }


def _build_typical_predictors(prognosis: Prognosis) -> dict[str, PredictorValue]:
    """Return each predictor's median, or its mode if it is categorical."""
    predictor_values: dict[str, PredictorValue] = {}
    for predictor, values in zip(
        prognosis.card.predictors, prognosis.reference.values.T, strict=True
    ):
        observed_values = values[~np.isnan(values)]
        predictor_values[predictor.name] = (
            predictor.levels[np.bincount(observed_values.astype(int)).argmax()]
            if predictor.levels
            else float(np.median(observed_values))
        )
    return predictor_values


def _parse_change(prognosis: Prognosis, text: str) -> tuple[str, PredictorValue]:
    name, _, value = text.partition("=")
    predictor = next(
        (predictor for predictor in prognosis.card.predictors if predictor.name == name), None
    )
    if predictor is None:
        raise InputError(f"This prognosis has no predictor {name[:60]!r}.")
    if not value or value in predictor.labels:
        return name, value or None
    if predictor.labels:
        raise InputError(f"{name} must be one of: {', '.join(predictor.labels)}.")
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not abs(number) <= MAX_MAGNITUDE:
        raise InputError(f"{name} must be a number within ±{MAX_MAGNITUDE:g}.")
    return name, number


def _build_guaranteed_range(value_range: PredictorRange) -> GuaranteedRange:
    low, high = (
        float(end) if math.isfinite(end) else None for end in (value_range.low, value_range.high)
    )
    return GuaranteedRange(low, high, value_range.labels, format_guaranteed_range(value_range))


def _compute_complement(rate: Estimate) -> Estimate:
    return Estimate(1 - rate.value, 1 - rate.high, 1 - rate.low, rate.se)
