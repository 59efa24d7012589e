"""Converts a table's labelled moments to pairs with the predictors of Leenaerts et al."""

from collections.abc import Sequence

import numpy as np

from jitai.analysis.replay.moments import LabelledMoment
from jitai_models.evaluation.pairs import LabelledPairs
from jitai_models.evaluation.scaling import find_varying_columns
from jitai_models.features import (
    LEENAERTS_PREDICTOR_KINDS,
    Observation,
    build_features,
    update_outcome_history,
)
from jitai_models.labels import SUPPORT_TYPES
from jitai_models.predictors import PredictorIndex
from jitai_models.state import Array, resize_last_axis


def build_pairs(labelled_moments: Sequence[LabelledMoment]) -> LabelledPairs:
    """Build the pairs, without constant predictors such as beep 12 in a study with 8 beeps."""
    prompts = [pair.source.prompt for pair in labelled_moments]
    names, values = _compute_paper_features([pair.source.moment for pair in labelled_moments])
    is_varying = find_varying_columns(values)
    return LabelledPairs(
        names=np.array(names)[is_varying].tolist(),
        row=np.array([prompt.row for prompt in prompts]),
        participant=np.array([prompt.participant for prompt in prompts]),
        features=values[:, is_varying],
        support=np.eye(len(SUPPORT_TYPES))[
            [SUPPORT_TYPES.index(prompt.support) for prompt in prompts], 1:
        ],
        observed=np.array([pair.observed for pair in labelled_moments], int),
    )


def _compute_paper_features(moments: Sequence[Observation]) -> tuple[list[str], Array]:
    # The paper's predictors depend on neither the participant's history nor the cohort's rate.
    predictors = PredictorIndex()
    vectors = [
        predictors.build_vector(build_features(update_outcome_history({}, moment), moment, 0.5))
        for moment in moments
    ]
    values = np.array(
        [resize_last_axis(vector, len(predictors), np.nan) for vector in vectors], float
    )
    paper_columns = predictors.get_kind_mask(LEENAERTS_PREDICTOR_KINDS, len(predictors))
    # Without rounding, the sines of noon and midnight would differ, and so appear to vary.
    return np.array(predictors.names)[paper_columns].tolist(), values[:, paper_columns].round(12)
