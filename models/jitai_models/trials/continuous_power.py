"""Vectorised power simulation for a continuous proximal outcome, in standard deviation units."""

import numpy as np

from jitai_models.state import Array
from jitai_models.trials.power import SimulatedTrials

# Momentary ratings vary about as much between people as within them.
INTRACLASS_CORRELATION = 0.5


class SimulatedContinuousTrials(SimulatedTrials):
    """Simulated trials in which `events` holds the sum of each participant's outcomes."""

    def estimate_effects(self, participant_count: int) -> tuple[Array, Array]:
        """Return the closed-form WCLS estimate without controls, and its standard error."""
        points, sums = self.points[:, :participant_count], self.events[:, :participant_count]
        total = points.sum(axis=1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            mean = sums.sum(axis=1, keepdims=True) / total
            influence = (sums - mean * points) / (total - points)
            return mean[1, 0] - mean[0, 0], np.linalg.norm(influence[1] - influence[0], axis=0)


def simulate_continuous_outcomes(
    rng: np.random.Generator, points: Array, difference: float, effect_sd: float
) -> SimulatedContinuousTrials:
    """Simulate outcome sums with a mean treatment effect of `difference`.

    `effect_sd` is the between-person standard deviation of that effect.
    """
    size = points.shape[1:]
    untreated = rng.normal(0, np.sqrt(INTRACLASS_CORRELATION), size)
    means = np.stack([untreated, untreated + rng.normal(difference, effect_sd, size)])
    noise_sd = np.sqrt(points * (1 - INTRACLASS_CORRELATION))
    return SimulatedContinuousTrials(points, rng.normal(points * means, noise_sd))
