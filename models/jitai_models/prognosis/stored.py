"""A fitted prognosis with its performance estimates, and its serialisation.

The field names of these dataclasses are keys in stored prognosis files.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from jitai_models.explanations.forest import Forest
from jitai_models.intervals import Estimate
from jitai_models.prognosis.cohort import OneHotColumns, PrognosisPredictor
from jitai_models.prognosis.fitted import (
    Imputation,
    LinearModel,
    LinearProbabilityModel,
    LogisticModel,
    SmallForest,
)
from jitai_models.state import Array, ModelState

LINEAR_MODEL_CLASSES = {
    "linear": LinearModel,
    "logistic": LogisticModel,
    "linear_probability": LinearProbabilityModel,
}


@dataclass(frozen=True)
class PrognosisMetadata:
    """The metadata of a prognosis (its model card), stored as JSON."""

    model: str
    outcome: str
    classes: tuple[str, ...]
    predictors: tuple[PrognosisPredictor, ...]
    # Estimated on held-out rows only, and corrected for selection bias.
    performance: dict[str, Estimate]
    resampling: str
    beats_chance: bool
    # Predictors suspected of target leakage. If there are any, `performance` is unreliable.
    flagged: tuple[str, ...]

    @property
    def week(self) -> int:
        """The first week in which every predictor is known."""
        return max(predictor.week for predictor in self.predictors)


@dataclass(frozen=True)
class ReferenceCohort:
    """The training cohort's data, without participant codes."""

    values: Array  # (people, predictors), NaN where missing
    observed: Array
    out_of_fold: Array  # NaN for anyone who was never held out
    mean: Array  # (columns,), after imputation
    sd: Array


@dataclass(frozen=True)
class Prognosis:
    """A fitted model with everything that is needed to score and explain a new person."""

    card: PrognosisMetadata
    imputation: Imputation
    model: LinearModel | SmallForest
    reference: ReferenceCohort

    @cached_property
    def columns(self) -> OneHotColumns:
        return OneHotColumns(self.card.predictors)

    @cached_property
    def used(self) -> Array:
        """The indices of the predictors that the model uses."""
        if isinstance(self.model, SmallForest):
            return self.model.chosen
        return np.flatnonzero(self.columns.sum_by_predictor(np.abs(self.model.slopes)))

    def encode_people(self, people: pd.DataFrame) -> Array:
        """Return the encoded predictor values of `people`, shape (people, predictors)."""
        return np.column_stack(
            [predictor.read_values(people) for predictor in self.card.predictors]
        )

    def prepare_values(self, values: Array) -> Array:
        """One-hot encode and impute `values`, from (people, predictors) to (people, columns)."""
        return self.imputation.impute(self.columns.expand_values(values))

    def predict(self, people: pd.DataFrame) -> Array:
        """Return each person's probability of the second class, or their continuous outcome.

        Raises:
            ValueError: `people` lacks a column that the model uses.
        """
        used_predictors = [self.card.predictors[index] for index in self.used]
        for name in (
            name for predictor in used_predictors for name in (predictor.name, predictor.per)
        ):
            if name and name not in people:
                raise ValueError(f"There is no column {name!r}. To have it imputed, add it empty.")
        return self.model.predict(self.prepare_values(self.encode_people(people)))

    def missing(self, person: Mapping[str, Any]) -> list[str]:
        """Return the names of the used predictors that must be imputed for `person`."""
        values = self.encode_people(pd.DataFrame([person]))[0]
        return [self.card.predictors[index].name for index in self.used if np.isnan(values[index])]

    def dump(self) -> tuple[str, ModelState]:
        """Return the metadata as JSON, and the arrays for `serialize_state`."""
        arrays = _extract_arrays("imputation", self.imputation) | _extract_arrays(
            "reference", self.reference
        )
        if isinstance(self.model, SmallForest):
            arrays |= _extract_arrays("forest", self.model.forest)
            arrays |= {"small.chosen": self.model.chosen, "small.projection": self.model.projection}
        else:
            kind = next(
                name
                for name, model_class in LINEAR_MODEL_CLASSES.items()
                if type(self.model) is model_class
            )
            arrays |= _extract_arrays(kind, self.model)
        return TypeAdapter(PrognosisMetadata).dump_json(self.card, indent=1).decode(), arrays

    @classmethod
    def load(cls, card: str, arrays: ModelState) -> Self:
        """Rebuild a prognosis from the output of `dump`."""
        sections: dict[str, dict[str, Any]] = {}
        for key, array in arrays.items():
            section, _, name = key.partition(".")
            sections.setdefault(section, {})[name] = array if array.ndim else array.item()
        model: LinearModel | SmallForest
        if "forest" in sections:
            model = SmallForest(Forest(**sections["forest"]), **sections["small"])
        else:
            (kind,) = sections.keys() & LINEAR_MODEL_CLASSES.keys()
            model = LINEAR_MODEL_CLASSES[kind](**sections[kind])
        return cls(
            TypeAdapter(PrognosisMetadata).validate_json(card),
            Imputation(**sections["imputation"]),
            model,
            ReferenceCohort(**sections["reference"]),
        )


def _extract_arrays(section: str, instance: Any) -> ModelState:
    return {
        f"{section}.{field.name}": np.asarray(getattr(instance, field.name))
        for field in fields(instance)
    }
