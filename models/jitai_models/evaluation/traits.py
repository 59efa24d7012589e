"""Tests of whether participant traits predict the AUC gain of a personal over the pooled model."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import pandas as pd
from scipy.stats import false_discovery_control, mannwhitneyu, spearmanr

COLUMNS = ["trait", "test", "groups", "n", "statistic", "effect", "p", "p_adjusted", "note"]
MIN_SAMPLE_SIZE = 5
MIN_GROUP_SIZE = 3


def compare_traits(difference: pd.Series, traits: pd.DataFrame) -> pd.DataFrame:
    """Test each column of `traits` against the AUC `difference`. Both are by participant.

    `effect` is Spearman's rho, or the first group's median difference minus the second's.
    `p_adjusted` is the Benjamini-Hochberg adjustment over all tests. A trait that cannot be tested
    gets a row whose `note` gives the reason.
    """
    rows = [
        {"trait": name, **row}
        for name, trait in traits.reindex(difference.index).items()
        for row in _run_trait_tests(difference[trait.notna()], trait.dropna())
    ]
    table = pd.DataFrame(rows, columns=COLUMNS).astype({"p": float, "p_adjusted": float})
    is_tested = table["p"].notna()
    table.loc[is_tested, "p_adjusted"] = false_discovery_control(table.loc[is_tested, "p"])
    return table


def _run_trait_tests(difference: pd.Series, trait: pd.Series) -> list[dict[str, Any]]:
    if len(trait) < MIN_SAMPLE_SIZE:
        note = f"known for fewer than {MIN_SAMPLE_SIZE} people with both models"
    elif trait.nunique() == 1:
        note = "the same for everyone"
    elif difference.nunique() == 1:
        note = "everyone has the same difference in AUC"
    elif pd.api.types.is_numeric_dtype(trait) and trait.nunique() > 2:
        rho, p = spearmanr(trait, difference)
        return [{"test": "spearman", "n": len(trait), "statistic": rho, "effect": rho, "p": p}]
    elif comparisons := list(_compare_groups(difference, trait)):
        return comparisons
    else:
        note = f"no two groups have {MIN_GROUP_SIZE} people each"
    return [{"n": len(trait), "note": note}]


def _compare_groups(difference: pd.Series, trait: pd.Series) -> Iterator[dict[str, Any]]:
    groups = {
        f"{name:g}" if isinstance(name, float) else str(name): group
        for name, group in difference.groupby(trait)
        if len(group) >= MIN_GROUP_SIZE
    }
    for (name, group), (other_name, other_group) in combinations(groups.items(), 2):
        statistic, p = mannwhitneyu(group, other_group)
        yield {
            "test": "mann_whitney",
            "groups": f"{name} vs {other_name}",
            "n": len(group) + len(other_group),
            "statistic": statistic,
            "effect": group.median() - other_group.median(),
            "p": p,
        }
