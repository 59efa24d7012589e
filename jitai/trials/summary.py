"""Summarises an estimated effect in plain language and as JSON."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import special

from jitai.trials.effect import EffectResult
from jitai_models.trials.estimators import EffectInterval

SCALE_NAMES = {"emee": "log risk ratio", "wcls": "difference in means"}
MIN_RELIABLE_PARTICIPANTS = 15
MIN_RELIABLE_EVENTS = 10
MAX_MISSING_RATE_DIFFERENCE = 0.05
MAX_RELIABLE_WEIGHT = 10
# A larger imbalance between the arms occurs by chance in one trial out of a thousand.
MAX_IMBALANCE_Z_SCORE = float(special.ndtri(0.9995))


def serialize_effect(effect: EffectResult) -> dict[str, Any]:
    """Return the document that `jitai effect --json` prints."""
    uncorrected_se = np.sqrt(np.diag(effect.fit.uncorrected_covariance))
    return {
        "estimates": [
            {
                "term": term,
                "estimate": interval.estimate,
                "se": interval.se,
                "low": interval.low,
                "high": interval.high,
            }
            for term, interval in effect.list_terms()
        ],
        "p_values": [interval.p for _, interval in effect.list_terms()],
        "uncorrected_se": uncorrected_se.tolist(),
        "average": asdict(effect.average),
        "method": effect.method,
        "scale": SCALE_NAMES[effect.method],
        "df": effect.fit.df,
        "numerator": effect.trial.numerator,
        "participants": effect.participant_count,
        "decision_points": len(effect.trial.outcome),
        "arms": [asdict(arm) for arm in effect.arms],
        "summary": list_findings(effect),
        "cautions": list(iter_cautions(effect)),
    }


def list_findings(effect: EffectResult) -> list[str]:
    """Describe the average effect, each moderator, the sample and the missing outcomes."""
    moderation = [
        _describe_moderation(effect, term, interval) for term, interval in effect.list_terms()[1:]
    ]
    return [
        _describe_average_effect(effect),
        *moderation,
        _describe_sample(effect),
        _describe_missing_outcomes(effect),
    ]


def iter_cautions(effect: EffectResult) -> Iterator[str]:
    """Yield a warning for each reason why the estimate may be unreliable."""
    treated, untreated = effect.arms
    rows, max_weight = effect.points.rows, float(np.max(effect.trial.weight))
    missing_rate_difference = abs(
        treated.missing / treated.points - untreated.missing / untreated.points
    )
    if effect.participant_count < MIN_RELIABLE_PARTICIPANTS:
        yield (
            f"With only {effect.participant_count} participants, the interval itself is uncertain."
        )
    min_event_count = min(
        effect.trial.outcome[effect.trial.treatment == arm].sum() for arm in (0, 1)
    )
    if effect.method == "emee" and min_event_count < MIN_RELIABLE_EVENTS:
        yield (
            f"One arm has few events ({min_event_count:.0f}), "
            "so don't rely on the ratio or its interval."
        )
    if missing_rate_difference > MAX_MISSING_RATE_DIFFERENCE and not effect.is_weighted:
        yield (
            "One arm misses more outcomes than the other, which can bias the effect. "
            "Compare with --weight-responses and controls that predict responding."
        )
    if max_weight > MAX_RELIABLE_WEIGHT:
        yield f"One outcome stands in for {max_weight:.0f}, so a few points may sway the estimate."
    if effect.incomplete_count:
        yield (
            "Decision points left out for lack of a control or moderator: "
            f"{effect.incomplete_count:,}."
        )
    expected, variance = rows["probability"].sum(), rows["probability"] @ (1 - rows["probability"])
    if abs(treated.points - expected) > MAX_IMBALANCE_Z_SCORE * math.sqrt(variance):
        yield (
            f"{treated.points:,} decision points were treated, where the probabilities give about "
            f"{expected:,.0f}. Check that treatment is the assignment, not the delivery."
        )


def to_natural_scale(effect: EffectResult, interval: EffectInterval) -> tuple[float, float, float]:
    """Return the estimate and its confidence limits as a risk ratio or a difference."""
    values = np.array([interval.estimate, interval.low, interval.high])
    estimate, low, high = np.exp(values.clip(-700, 700)) if effect.method == "emee" else values
    return float(estimate), float(low), float(high)


def _describe_average_effect(effect: EffectResult) -> str:
    outcome, average = effect.points.outcome, effect.average
    estimate, low, high = to_natural_scale(effect, average)
    if effect.method == "emee":
        size = f"{outcome} was {estimate:.2f} times as likely as without it"
        limits = f"{low:.2f} to {high:.2f}"
    else:
        direction = "higher" if estimate > 0 else "lower"
        size = f"{outcome} was on average {abs(estimate):.3g} {direction} than without it"
        limits = f"{low:+.3g} to {high:+.3g}"
    if average.low > 0 or average.high < 0:
        conclusion = (
            f"That is evidence that it {'raises' if average.low > 0 else 'lowers'} {outcome}."
        )
    else:
        conclusion = (
            "Chance could explain that: these data neither show an effect nor rule one out."
        )
    prefix = f"When {effect.points.treatment} was assigned"
    return f"{prefix}, {size} (95% interval {limits}). {conclusion}"


def _describe_moderation(effect: EffectResult, term: str, interval: EffectInterval) -> str:
    estimate, low, high = to_natural_scale(effect, interval)
    prefix = f"Where {term}" if "=" in term else f"With each unit of {term}"
    if effect.method == "emee":
        change = f"the risk ratio is multiplied by {estimate:.4g} ({low:.4g} to {high:.4g})"
    else:
        change = f"the effect changes by {estimate:+.3g} ({low:+.3g} to {high:+.3g})"
    is_significant = interval.low > 0 or interval.high < 0
    return (
        f"{prefix}, {change}: {'evidence' if is_significant else 'no clear sign'} that it matters."
    )


def _describe_sample(effect: EffectResult) -> str:
    points = effect.points
    return (
        f"This rests on {len(effect.trial.outcome):,} decision points of "
        f"{effect.participant_count:,} participants. It holds for available moments, "
        f"which were {len(points.rows):,} of "
        f"{points.total_count:,}."
    )


def _describe_missing_outcomes(effect: EffectResult) -> str:
    if not any(arm.missing or arm.reported for arm in effect.arms):
        return "No outcome is missing."
    counts = " and ".join(
        f"{arm.missing:,} of {arm.points:,} {arm.name} ({arm.missing / arm.points:.0%})"
        for arm in effect.arms
    )
    text = f"The outcome is missing at {counts} decision points. These are left out, not taken as 0"
    text += "; the rest are weighted by the chance of responding." if effect.is_weighted else "."
    if any(arm.reported for arm in effect.arms):
        reported = " and ".join(f"{arm.reported:,} {arm.name}" for arm in effect.arms)
        handling = "count as missing for the weights" if effect.is_weighted else "count as 1"
        text += f" At {reported}, only a self-reported episode tells the outcome; these {handling}."
    return text
