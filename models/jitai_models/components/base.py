"""The interface of every trainable model component."""

from dataclasses import dataclass

from jitai_models.labels import Label, LabelBatch
from jitai_models.predictors import PredictorIndex
from jitai_models.state import Array, ModelState


class UpdateRejectedError(Exception):
    """A model update must not be published. The message is shown to staff."""


@dataclass(frozen=True)
class ComponentPrediction:
    """A component's prediction for one response.

    Attributes:
        logits: The logit of the outcome under each of SUPPORT_TYPES.
        logit_contributions: Each predictor's contribution to the untreated logit.
        logit_sd: The standard deviation of the untreated logit, if the component estimates it.
    """

    logits: list[float]
    logit_contributions: Array
    logit_sd: float | None = None


class ModelComponent:
    """A stateless learner: states are passed in and returned, and never mutated.

    `fit` runs in the worker and produces the next version. `update_participant_state` runs in
    constant time when a response is submitted. A component may implement either or both. A
    `version` parameter is the state of the component's published version.
    """

    # Whether each participant has separate versions, trained on their labels alone.
    is_personal = False
    # A refit trains from scratch on this many latest labels. With None, it gets only new labels.
    training_window: int | None = None

    def get_batch_size(self, trained_count: int) -> int | None:
        """Return how many new labels make the next version due, or None if it has no versions."""
        return None

    def fit(self, parent: ModelState, batch: LabelBatch, seed: int) -> ModelState:
        """Return the state of the next version, given its parent's state and a batch of labels."""
        return parent

    def update_participant_state(
        self,
        version: ModelState,
        participant_state: ModelState,
        label: Label,
        predictors: PredictorIndex,
    ) -> ModelState:
        """Return the participant's state after an online update with their `label`."""
        return participant_state

    def predict(
        self, version: ModelState, participant_state: ModelState, features: Array
    ) -> ComponentPrediction | None:
        """Predict from `features`, shape (predictors,), or return None if not yet trained."""
        return None

    def predict_batch_logits(self, version: ModelState, batch: LabelBatch) -> Array | None:
        """Return each label's logit under the support delivered, shape (labels,).

        A refit is validated against its parent with these logits. None skips that validation.
        """
        return None

    def get_warning(self, parent: ModelState, version: ModelState) -> str | None:
        """Return a warning for staff about a version that is published nonetheless, if any."""
        return None


def compute_batch_size(trained_count: int, minimum: int, growth_fraction: float) -> int:
    """Return a batch size proportional to `trained_count`, so versions grow logarithmically."""
    return max(minimum, int(trained_count * growth_fraction))
