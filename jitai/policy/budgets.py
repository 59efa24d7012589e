"""Converts fixed thresholds and weekly budgets into one participant's thresholds for one day."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# A budget's threshold is computed from this many weeks' worth of days with a response.
BUDGET_WEEKS = 2


@dataclass(frozen=True)
class ThresholdSetting:
    """A fixed threshold or, with `per_week`, a weekly budget with minimum threshold `value`."""

    value: float
    per_week: float | None = None


def compute_thresholds(
    settings: Mapping[str, ThresholdSetting], risks: Sequence[float], weeks: float
) -> dict[str, float]:
    """Return the threshold of each tier in `settings`, which lists the lowest tier first.

    `risks` are the participant's risks in the `weeks` before today. A budget's threshold is the
    value that exactly as many of them reached as the budget allows. Risks that meet the next higher
    tier's threshold are excluded, which also keeps the thresholds in order.
    """
    thresholds, ceiling = {}, math.inf
    for tier, setting in reversed(list(settings.items())):
        threshold = setting.value
        if setting.per_week is not None:
            budget_count = max(1, int(setting.per_week * weeks + 0.5))
            eligible_risks = sorted(risk for risk in risks if setting.value <= risk < ceiling)
            threshold = (
                eligible_risks[-budget_count]
                if len(eligible_risks) >= budget_count
                else setting.value
            )
        thresholds[tier] = ceiling = threshold
    return {tier: thresholds[tier] for tier in settings}
