"""A synthetic cohort table for replay, import and conversion tests."""

import numpy as np
import pandas as pd


def make_replay_cohort(people=6, days=14, seed=0):
    """Return a table in which craving at one prompt drives drinking at the next."""
    rng, rows = np.random.default_rng(seed), []
    for participant in range(people):
        craving = 0
        for day, beep in np.ndindex(days, 5):
            drank = int(rng.random() < 1 / (1 + np.exp(1.5 - 2 * craving)))
            craving = rng.normal()
            answers = {
                "craving": round(50 + 15 * craving),
                "place": rng.choice(["home", "work", "bar"]),
                "drank": drank,
            }
            scheduled_at = pd.Timestamp("2026-02-02 09:00") + pd.Timedelta(days=day, hours=3 * beep)
            row = {
                "participant": f"p{participant}",
                "scheduled_at": scheduled_at,
                "day": day + 1,
                "beep": beep + 1,
            }
            rows.append(row | (answers if rng.random() < 0.9 else {}))
    return pd.DataFrame(rows)
