"""Format an explanation's bounds, rounded so that the printed values keep its guarantees."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from jitai_models.prognosis.explaining import PredictorRange


def format_guaranteed_range(value_range: PredictorRange) -> str:
    """Format a range with its bounds rounded inwards."""
    if value_range.labels:
        return " or ".join(value_range.labels)
    if np.isinf(value_range.low):
        return f"{_format_rounded(value_range.high, up=False)} or less"
    low = _format_rounded(np.nextafter(value_range.low, np.inf), up=True)
    return (
        f"{low} or more"
        if np.isinf(value_range.high)
        else f"{low} to {_format_rounded(value_range.high, up=False)}"
    )


def format_flip_value(start: float | str, end: float | str) -> str:
    """Format the counterfactual value `end`, rounded away from `start` so that it still flips."""
    return end if isinstance(end, str) else _format_rounded(end, up=end > float(start))


def _format_rounded(value: float, *, up: bool) -> str:
    rounding_context = Context(prec=5, rounding=ROUND_CEILING if up else ROUND_FLOOR)
    return f"{float(rounding_context.create_decimal(value)):g}"
