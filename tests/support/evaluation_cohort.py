"""A synthetic cohort table for evaluation tests."""

import numpy as np
import pandas as pd
from scipy.special import expit


def make_evaluation_cohort(people, prompts, effect=2.0, seed=0):
    """Return a table in which craving raises the next prompt's lapse logit by `effect`."""
    rng = np.random.default_rng(seed)
    craving = rng.normal(size=(people, prompts))
    lapse = rng.binomial(1, expit(-1 + effect * np.roll(craving, 1, axis=1)))
    participant, prompt = np.divmod(np.arange(people * prompts), prompts)
    return pd.DataFrame(
        {
            "participant": [f"p{number}" for number in participant],
            "scheduled_at": pd.Timestamp("2025-01-06") + pd.to_timedelta(prompt * 12, unit="h"),
            "day": prompt // 2 + 1,
            "beep": prompt % 2 + 1,
            "craving": craving.ravel(),
            "mood": np.where(prompt % 9, rng.normal(size=len(prompt)), np.nan),
            "constant": 3,
            "lapse": lapse.ravel(),
        }
    )
