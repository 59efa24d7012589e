"""Bootstrap 95% intervals for ratios of clustered counts, such as counts by participant."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from jitai_models.state import Array

RESAMPLE_COUNT = 400
INTERVAL_QUANTILES = (0.025, 0.975)


@dataclass(frozen=True)
class RatioEstimate:
    """A ratio with its 95% interval. `high` is None if the interval has no upper bound."""

    value: float
    low: float
    high: float | None


class ClusterBootstrap:
    """A Bayesian bootstrap (Rubin 1981) over clusters.

    The seed is fixed, so equal counts always give equal intervals.
    """

    def __init__(self, cluster_count: int) -> None:
        self._weights = np.random.default_rng(0).standard_exponential(
            (RESAMPLE_COUNT, cluster_count)
        )

    def estimate_ratio(self, numerators: Array, denominators: Array) -> RatioEstimate | None:
        """Estimate the ratio of the sums of two arrays of shape (clusters,).

        Return None if every denominator is 0.
        """
        if not denominators.any():
            return None
        low, high = np.quantile(
            (self._weights @ numerators) / (self._weights @ denominators), INTERVAL_QUANTILES
        )
        return RatioEstimate(float(numerators.sum() / denominators.sum()), float(low), float(high))

    def estimate_proportion(self, successes: Array, totals: Array) -> RatioEstimate | None:
        """Estimate a proportion from arrays of shape (clusters,), or None if all totals are 0.

        The interval is widened to contain the Clopper-Pearson interval, because the bootstrap
        interval has zero width for a sample such as 3 out of 3.
        """
        if (ratio := self.estimate_ratio(successes, totals)) is None:
            return None
        success_count, failure_count = successes.sum(), totals.sum() - successes.sum()
        low = (
            special.betaincinv(success_count, failure_count + 1, INTERVAL_QUANTILES[0])
            if success_count
            else 0
        )
        high = (
            special.betaincinv(success_count + 1, failure_count, INTERVAL_QUANTILES[1])
            if failure_count
            else 1
        )
        return RatioEstimate(
            ratio.value, float(min(low, ratio.low)), float(max(high, ratio.high or 0))
        )
