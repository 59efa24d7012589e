"""Export and import of a model file, which warm-starts a new study's risk model.

The file holds no participant's data, only the hybrid model's pooled regression: its weights, their
variances and coarse scaling. Trees, participant states, trust test results and the comparison
models are not exported.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from jitai_models.hybrid import design, pooled
from jitai_models.hybrid.component import HYBRID
from jitai_models.hybrid.design import ColumnKind
from jitai_models.learning import PublishedVersion
from jitai_models.predictors import PredictorIndex
from jitai_models.state import Array, ModelState, add_key_prefix, deserialize_state

FORMAT_VERSION = 1
METADATA_KEY = "jitai_model"
MIN_PARTICIPANTS = 10
MIN_LABELS = 500
MIN_EVENTS = 30
# A predictor is exported only if this many participants had a value other than its median.
MIN_PARTICIPANTS_PER_PREDICTOR = 5
COLUMN_ARRAYS = ("centres", "scales")
WEIGHT_ARRAYS = ("weights", "variances")


def export_model(versions: Mapping[str, PublishedVersion], predictors: PredictorIndex) -> bytes:
    """Serialise the hybrid model's pooled regression as a safetensors file.

    Raises:
        ValueError: The model was trained on too little data to protect individual participants.
    """
    state = versions[HYBRID].state if HYBRID in versions else {}
    _check_sample_size(state)
    is_exported = _select_exportable_columns(state)
    arrays = {key: state[key][is_exported] for key in COLUMN_ARRAYS}
    arrays |= {
        key: state[key][np.r_[is_exported, [True] * pooled.EXTRA_WEIGHT_COUNT]]
        for key in WEIGHT_ARRAYS
    }
    names = predictors.names
    metadata = {
        "format": FORMAT_VERSION,
        "predictors": [names[index] for index in state["places"][is_exported]],
        "labels": int(state["labels"][0]),
    }
    return safetensors.numpy.save(arrays, {METADATA_KEY: json.dumps(metadata)})


def import_model(content: bytes) -> tuple[list[str], dict[str, ModelState]]:
    """Parse a model file into predictor names and, by component, the state of version 0.

    Raises:
        ValueError: `content` is not a valid model file.
    """
    metadata, arrays = _parse_model_file(content)
    names = metadata["predictors"]
    _check_arrays(arrays, len(names))
    predictors = PredictorIndex([*names, design.RESPONSE_COUNT_PREDICTOR])
    state = arrays | _build_design_layout(names, predictors)
    inherited = state | {"labels": np.array([metadata["labels"]])}
    return predictors.names, {HYBRID: state | add_key_prefix("inherited", inherited)}


def _check_sample_size(state: ModelState) -> None:
    for key, minimum, noun in (
        ("people", MIN_PARTICIPANTS, "participants"),
        ("labels", MIN_LABELS, "labelled responses"),
        ("events", MIN_EVENTS, "episodes"),
    ):
        if (count := int(state.get(key, [0])[0])) < minimum:
            raise ValueError(
                f"A model file needs at least {minimum} {noun}; this model has {count}."
            )


def _select_exportable_columns(state: ModelState) -> Array:
    is_exported = (state["witnesses"] >= MIN_PARTICIPANTS_PER_PREDICTOR) | (
        state["kinds"] == ColumnKind.RATE
    )
    _, deviations, levels, trends = design.get_block_slices(state)
    is_exported[levels] = is_exported[trends] = is_exported[deviations]
    return np.asarray(is_exported)


def _parse_model_file(content: bytes) -> tuple[dict[str, Any], ModelState]:
    try:
        arrays = deserialize_state(content)
        # safetensors reads metadata from a path only. Its header is JSON, after its length.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        metadata = dict(json.loads(header["__metadata__"][METADATA_KEY]))
    except safetensors.SafetensorError, KeyError, TypeError, ValueError:
        raise ValueError("This is not a jitai model file, or it is damaged.") from None
    if (format_version := metadata.get("format")) != FORMAT_VERSION:
        raise ValueError(
            f"The model file has format {format_version}; this jitai reads format {FORMAT_VERSION}."
        )
    names, label_count = metadata.get("predictors"), metadata.get("labels")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError("The model file doesn't name its predictors.")
    if not isinstance(label_count, int) or not 0 < label_count < 2**31:
        raise ValueError("The model file doesn't say how many labels it was learned from.")
    return metadata, arrays


def _check_arrays(arrays: ModelState, column_count: int) -> None:
    sizes = dict.fromkeys(COLUMN_ARRAYS, column_count) | dict.fromkeys(
        WEIGHT_ARRAYS, column_count + pooled.EXTRA_WEIGHT_COUNT
    )
    if arrays.keys() != sizes.keys():
        raise ValueError(f"A model file must hold exactly the arrays {', '.join(sizes)}.")
    for key, size in sizes.items():
        array = arrays[key]
        if array.shape != (size,) or array.dtype != np.float64:
            raise ValueError(f"The model file's {key} have the wrong shape or type.")
        if not np.isfinite(array).all() or (key in ("scales", "variances") and array.min() <= 0):
            raise ValueError(f"The model file's {key} hold impossible values.")


def _build_design_layout(names: list[str], predictors: PredictorIndex) -> ModelState:
    """Rebuild the design's index arrays from `names`: context columns, then the three blocks."""
    context = {name: kind for name in names if (kind := design.get_context_kind(name)) is not None}
    answers = predictors.get_answer_names()
    expected = context | {
        f"{prefix}:{name}": kind for prefix, kind in design.BLOCK_KINDS.items() for name in answers
    }
    if list(expected) != names or ColumnKind.RATE not in context.values():
        raise ValueError("The model file's predictors are not those of a jitai model.")
    return {
        "places": np.arange(len(names), dtype=np.int32),
        "kinds": np.array(list(expected.values()), np.int8),
        "answers": np.arange(len(answers), dtype=np.int32),
        "responses": np.array([predictors.get_index(design.RESPONSE_COUNT_PREDICTOR)], np.int32),
    }
