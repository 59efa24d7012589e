"""The predictors that contributed most to a model's risks over many decisions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from jitai.decisions.risk.contributors import list_contributors
from jitai.protocol import Protocol

MAX_PREDICTORS, MIN_SHARE = 8, 0.01


@dataclass(frozen=True)
class TopPredictor:
    """A predictor and its `share` of all absolute logit contributions, which is not causal."""

    name: str
    label: str
    question: str | None
    share: float


def rank_predictors(
    protocol: Protocol, contributions: Iterable[Mapping[str, float]]
) -> list[TopPredictor]:
    """Return the predictors with the largest summed absolute `contributions`, largest first."""
    weights: dict[str, float] = defaultdict(float)
    for decision_contributions in contributions:
        for key, contribution in decision_contributions.items():
            weights[key] += abs(contribution)
    total = sum(weights.values())
    return [
        TopPredictor(
            contributor.name,
            contributor.label,
            contributor.question,
            contributor.logit_contribution / total,
        )
        for contributor in list_contributors(protocol, weights)[:MAX_PREDICTORS]
        if contributor.logit_contribution > MIN_SHARE * total
    ]
