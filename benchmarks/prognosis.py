"""Compares the AUC reported for a selected model or week with its AUC on new people.

python benchmarks/prognosis.py [--tables N]
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd

from jitai.prognosis.cohort import Roles, make_cohort
from jitai.prognosis.recipes import RECIPES, Recipe
from jitai.prognosis.run import run_prognosis
from jitai_models.metrics import compute_auc
from jitai_models.prognosis.cohort import PrognosisCohort

# All three models can be stored, so the selected one can be tested on new people.
MODEL_SELECTION_RECIPE = replace(
    RECIPES["default"], models=("logistic", "lasso", "small_forest"), repeats=1
)
WEEK_SELECTION_RECIPE = replace(RECIPES["explained"], repeats=1)


def simulate_people(signal: float, people: int, predictors: int, seed: int) -> pd.DataFrame:
    """Simulate one predictor per week, each `signal` SD higher in people with the outcome."""
    rng = np.random.default_rng(seed)
    outcome = rng.permutation(people) < 0.4 * people
    values = rng.normal(size=(people, predictors)) + signal * outcome[:, None]
    return pd.DataFrame(values).add_prefix("week").assign(y=outcome)


def simulate_noise_cohort(
    people: int, predictors: int, missing: float, seed: int
) -> PrognosisCohort:
    """Simulate a cohort without signal, in which a fraction `missing` of the values is missing."""
    table = simulate_people(0, people, predictors, seed)
    is_missing = np.random.default_rng([seed, 1]).random(table.shape) < missing
    return make_cohort(table.mask(is_missing & (table.columns != "y")), Roles("y"))[0]


def report_selection_bias(name: str, recipe: Recipe, signal: float, tables: int) -> None:
    """Print the true, uncorrected and corrected AUC, averaged over `tables` simulated cohorts."""
    rows, new_people = [], simulate_people(signal, 20_000, 4, seed=tables)
    for seed in range(tables):
        run = run_prognosis(
            make_cohort(simulate_people(signal, 100, 4, seed), Roles("y"))[0], recipe
        )
        assert run.prognosis
        true_auc = compute_auc(new_people["y"].to_numpy(), run.prognosis.predict(new_people))
        uncorrected = run.scores[run.selected_model.model]
        quoted = run.selected_model.performance["auc"]
        covered = quoted.low <= true_auc <= quoted.high
        rows.append(
            (true_auc, uncorrected.value, quoted.value, covered, run.selected_model.is_above_chance)
        )
    results = pd.DataFrame(rows, columns=["true", "uncorrected", "quoted", "covered", "passed"])
    mean, error = results.mean(), (results["quoted"] - results["true"]).sem()
    print(
        f"{name}, signal {signal}: AUC {mean.true:.3f} on new people, "
        f"{mean.uncorrected:.3f} on its folds, "
        f"{mean.quoted:.3f} (SE {error:.3f}) after the choice; {mean.covered:.0%} of intervals "
        f"cover, and {results.passed.sum()} of {tables} beat chance"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200)
    count = parser.parse_args().tables
    for strength in (0, 0.6):
        report_selection_bias("3 models", MODEL_SELECTION_RECIPE, strength, count)
        report_selection_bias("4 weeks", WEEK_SELECTION_RECIPE, strength, count)
