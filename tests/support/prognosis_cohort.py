"""A synthetic table with one row per person, for prognosis tests."""

import numpy as np
import pandas as pd


def make_prognosis_table(people=160):
    """Return a table in which craving and one site predict `y`, age does not, and 5% is missing."""
    rng = np.random.default_rng(1)
    craving, site = rng.normal(50, 10, people), rng.choice(["north", "<b>s", "west"], people)
    score = (craving - 50) / 6 + 1.5 * (site == "west") + rng.logistic(size=people)
    table = pd.DataFrame({"craving": craving, "site": site, "age": rng.integers(18, 70, people)})
    table = table.mask(rng.random(table.shape) < 0.05)
    return table.assign(y=np.where(score > 0.5, "yes", "no"))
