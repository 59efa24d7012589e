"""Decision curve analysis (Vickers and Elkin 2006).

Net benefit is true positives minus weighted false positives, per row. A threshold of 0.1 implies
that one true positive is worth nine false positives.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def compute_net_benefit(observed: ArrayLike, treated: ArrayLike, threshold: float) -> float:
    """Return the net benefit for boolean arrays `observed` and `treated`, shape (rows,).

    The result is NaN if there are no rows or `threshold` is 1 or more.
    """
    is_event, is_treated = np.asarray(observed, bool), np.asarray(treated, bool)
    if not is_event.size or threshold >= 1:
        return np.nan
    true_positives = np.mean(is_treated & is_event)
    false_positives = np.mean(is_treated & ~is_event)
    return float(compute_net_benefit_from_counts(true_positives, false_positives, threshold))


def compute_net_benefit_from_counts(
    true_positives: Any, false_positives: Any, threshold: float
) -> Any:
    """Return the net benefit from counts or proportions, or arrays of them, for `threshold` < 1."""
    return true_positives - false_positives * threshold / (1 - threshold)


def compute_decision_curve(
    observed: ArrayLike, risk: ArrayLike, thresholds: ArrayLike
) -> pd.DataFrame:
    """Return the net benefit at each `threshold`, of treating by risk (`model`) and of `all`.

    A row is treated if its risk is at or above the threshold. As in R's dcurves, a risk of 0 is
    never treated. Treating nobody has a net benefit of 0.
    """
    risks = np.where(np.equal(risk, 0), -np.inf, risk)
    rows = [
        (
            threshold,
            compute_net_benefit(observed, risks >= threshold, threshold),
            compute_net_benefit(observed, True, threshold),
        )
        for threshold in np.asarray(thresholds, float).tolist()
    ]
    return pd.DataFrame(rows, columns=["threshold", "model", "all"])
