"""AUC and Brier score with 95% confidence intervals, and their paired differences.

All array arguments have shape (rows,).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import norm, rankdata

from jitai_models.state import Array


@dataclass(frozen=True)
class Estimate:
    """A point estimate with its confidence interval and standard error."""

    value: float
    low: float
    high: float
    se: float

    @classmethod
    def from_standard_error(
        cls, value: float, se: float, critical_value: float = norm.ppf(0.975)
    ) -> Self:
        """Build the symmetric interval `value ± critical_value * se`."""
        return cls(
            float(value),
            float(value - critical_value * se),
            float(value + critical_value * se),
            float(se),
        )

    def clip(self, minimum: float, maximum: float) -> Self:
        """Return a copy with the value and both bounds clipped to [`minimum`, `maximum`]."""
        value, low, high = np.clip([self.value, self.low, self.high], minimum, maximum).tolist()
        return type(self)(value, low, high, self.se)

    def shift(self, offset: float) -> Self:
        """Return a copy with `offset` added to the value and both bounds."""
        return type(self)(self.value + offset, self.low + offset, self.high + offset, self.se)

    @property
    def z_score(self) -> float:
        return self.value / self.se if self.se else np.inf * self.value if self.value else 0.0

    @property
    def p_value(self) -> float:
        """The two-sided p-value of a z-test against a true value of 0."""
        return float(2 * norm.sf(abs(self.z_score)))


def estimate_auc(observed: Array, risk: Array) -> Estimate:
    """Estimate the AUC by DeLong's method, which needs at least two rows of each class."""
    return _estimate_delong(*_compute_placements(observed, risk)).clip(0, 1)


def estimate_auc_difference(observed: Array, risk: Array, other_risk: Array) -> Estimate:
    """Estimate the AUC of `risk` minus that of `other_risk`, by DeLong's paired method."""
    first, second = _compute_placements(observed, risk), _compute_placements(observed, other_risk)
    return _estimate_delong(first[0] - second[0], first[1] - second[1])


def estimate_brier_score(observed: Array, risk: Array) -> Estimate:
    """Estimate the Brier score (mean squared error), with a normal interval."""
    return estimate_mean((observed - risk) ** 2).clip(0, np.inf)


def estimate_brier_difference(observed: Array, risk: Array, other_risk: Array) -> Estimate:
    """Estimate the Brier score of `risk` minus that of `other_risk`, paired by row."""
    return estimate_mean((observed - risk) ** 2 - (observed - other_risk) ** 2)


def estimate_mean(values: Array) -> Estimate:
    """Estimate the mean of `values`, with a normal interval."""
    return Estimate.from_standard_error(values.mean(), np.sqrt(values.var(ddof=1) / len(values)))


def _compute_placements(observed: Array, risk: Array) -> tuple[Array, Array]:
    """Return DeLong's placement values of the events and of the non-events.

    A row's placement value is the fraction of its event/non-event pairs that are ranked correctly.
    """
    is_event, ranks = np.asarray(observed, bool), rankdata(risk)
    events, non_events = (ranks[rows] - rankdata(risk[rows]) for rows in (is_event, ~is_event))
    return events / len(non_events), 1 - non_events / len(events)


def _estimate_delong(events: Array, non_events: Array) -> Estimate:
    variance = events.var(ddof=1) / len(events) + non_events.var(ddof=1) / len(non_events)
    return Estimate.from_standard_error(events.mean(), np.sqrt(variance))
