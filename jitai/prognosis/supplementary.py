"""Supplementary analyses for a report: correlations, transitions and score comparisons."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from jitai.core.errors import InputError
from jitai.prognosis.cohort import require_columns, to_numeric_frame
from jitai.prognosis.recipes import Recipe
from jitai_models.intervals import estimate_auc, estimate_auc_difference
from jitai_models.metrics import count_minority_class
from jitai_models.prognosis.classification import compute_partial_correlation
from jitai_models.prognosis.cohort import UNKNOWN_LABEL, PrognosisCohort, normalise_levels
from jitai_models.state import Array

MAX_STATUS_LEVELS = 12


@dataclass(frozen=True)
class SupplementaryAnalyses:
    """The supplementary analyses that the user requested."""

    # Clinical scores to correlate with the prediction, and covariates for partial correlations.
    scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    controls: pd.DataFrame = field(default_factory=pd.DataFrame)
    transitions: pd.DataFrame | None = None
    comparison: dict[str, Any] | None = None
    explained_ids: Sequence[str] = ()

    def compute_correlations(self, predicted: Array) -> list[dict[str, Any]]:
        """Return each score's zero-order and partial correlation with `predicted`."""
        controls = self.controls.to_numpy()
        return [
            {
                "score": name,
                "zero_order": compute_partial_correlation(
                    predicted, score.to_numpy(), controls[:, :0]
                ),
                "partial": compute_partial_correlation(predicted, score.to_numpy(), controls),
            }
            for name, score in self.scores.items()
        ]


def prepare_supplementary_analyses(
    frame: pd.DataFrame,
    cohort: PrognosisCohort,
    recipe: Recipe,
    *,
    correlate: Sequence[str] = (),
    control: Sequence[str] = (),
    transition: Sequence[str] = (),
    compare: Sequence[str] = (),
    explain: Sequence[str] = (),
) -> SupplementaryAnalyses:
    """Validate and prepare the requested analyses, so that errors precede the slow fit."""
    if control and not correlate:
        raise InputError("--control needs scores to correlate. Name them with --correlate.")
    if explain and recipe.core != "small_forest":
        raise InputError("--explain needs --recipe explained.")
    for person in sorted({*explain} - {*cohort.people}):
        raise InputError(f"There is nobody called {person!r} among the people with an outcome.")
    cohort_frame = frame.rename(index=str).loc[list(cohort.people)]
    return SupplementaryAnalyses(
        to_numeric_frame(cohort_frame, correlate),
        to_numeric_frame(cohort_frame, control),
        _count_transitions(frame, transition) if transition else None,
        _compare_scores(
            to_numeric_frame(cohort_frame, _require_column_pair("--compare", compare)), cohort
        )
        if compare
        else None,
        explain,
    )


def _require_column_pair(option: str, names: Sequence[str]) -> Sequence[str]:
    if len(names) != 2 or names[0] == names[1]:
        raise InputError(f"{option} takes two different columns, separated by a comma.")
    return names


def _count_transitions(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Cross-tabulate people by earlier status (rows) and later status (columns)."""
    require_columns(frame, _require_column_pair("--transition", names))
    before, after = (normalise_levels(frame[name]).fillna(UNKNOWN_LABEL) for name in names)
    for status in (before, after):
        if status.nunique() > MAX_STATUS_LEVELS:
            raise InputError(
                f"{status.name!r} has over {MAX_STATUS_LEVELS} values, so isn't a status."
            )
    return pd.crosstab(before, after)


def _compare_scores(pair: pd.DataFrame, cohort: PrognosisCohort) -> dict[str, Any]:
    """Compare the AUCs of two existing scores, among the people who have both."""
    is_complete = pair.notna().all(axis=1).to_numpy()
    observed, (first, second) = cohort.outcome[is_complete], pair.to_numpy()[is_complete].T
    if not cohort.is_binary or count_minority_class(observed) < 2:
        raise InputError("--compare needs a yes-or-no outcome, and both scores in both classes.")
    return {
        "people": len(observed),
        "aucs": {name: estimate_auc(observed, pair[name].to_numpy()[is_complete]) for name in pair},
        "difference": estimate_auc_difference(observed, first, second),
    }
