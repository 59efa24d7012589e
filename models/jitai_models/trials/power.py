"""Vectorised power simulation for a binary proximal outcome.

Arrays have shape (arms, participants, trials), with the untreated arm first.
"""

from dataclasses import dataclass

import numpy as np

from jitai_models.state import Array
from jitai_models.trials.estimators import get_critical_value

# a + b of the beta distribution of participants' rates: an intraclass correlation of 0.1.
RATE_CONCENTRATION = 9.0


@dataclass(frozen=True)
class SimulatedTrials:
    """Each participant's count of decision points with a known outcome, and of events."""

    points: Array
    events: Array

    def estimate_effects(self, participant_count: int) -> tuple[Array, Array]:
        """Return the closed-form EMEE without controls, and its corrected standard error.

        Both have shape (trials,), use the first `participant_count` participants, and are NaN where
        undefined.
        """
        points, events = self.points[:, :participant_count], self.events[:, :participant_count]
        total = points.sum(axis=1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            rate = events.sum(axis=1, keepdims=True) / total
            influence = (events / rate - points) / (total - points)
            se = np.linalg.norm(influence[1] - influence[0], axis=0)
            return np.log(rate[1, 0] / rate[0, 0]), se

    def estimate_power(self, participant_count: int) -> float:
        """Return the fraction of trials whose 95% interval excludes zero."""
        estimate, se = self.estimate_effects(participant_count)
        contributing_count = self.points[:, :participant_count].any(axis=0).sum(axis=0)
        return float(np.mean(np.abs(estimate) > get_critical_value(contributing_count - 2) * se))


def draw_participant_rates(rng: np.random.Generator, mean: float, size: tuple[int, ...]) -> Array:
    """Draw participants' rates from a beta distribution with the given `mean`."""
    if mean >= 1:
        return np.ones(size)
    return rng.beta(RATE_CONCENTRATION * mean, RATE_CONCENTRATION * (1 - mean), size)


def simulate_outcomes(
    rng: np.random.Generator, points: Array, rate: float, risk_ratio: float, effect_sd: float
) -> SimulatedTrials:
    """Simulate event counts for the decision point counts in `points`.

    `rate` is the mean outcome rate without treatment. `effect_sd` is the between-person standard
    deviation of the log risk ratio.
    """
    size, ceiling = points.shape[1:], min(1, 1 / risk_ratio)
    untreated = ceiling * draw_participant_rates(rng, rate / ceiling, size)
    ratios = risk_ratio * rng.lognormal(-(effect_sd**2) / 2, effect_sd, size)
    probabilities = np.stack([untreated, np.minimum(untreated * ratios, 1)])
    return SimulatedTrials(points, rng.binomial(points.astype(int), probabilities).astype(float))
