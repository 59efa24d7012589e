"""The cost of updating and scoring the models at a participant's 500th answer and at their 10th."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import BenchmarkContext, time_call
from benchmarks.results import BenchmarkResult, format_number
from jitai_models.catalogue import RISK_MODELS, get_components
from jitai_models.forecasting import Forecaster
from jitai_models.labels import Label
from jitai_models.learning import train_due_versions
from jitai_models.memory_log import MemoryLog
from jitai_models.observations import Observation, PromptSlot
from jitai_models.state import StateByComponent, serialize_participant_states

START = datetime(2026, 1, 5, 9, tzinfo=UTC)
ITEMS, BEEPS, REPEATS = 100, 8, 300
OTHER_PARTICIPANT_COUNT, ANSWERS_PER_PARTICIPANT, NEW_PARTICIPANT_ID = 9, 111, 0


def measure_scoring(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Measure a new participant in a study that has been trained on 1,000 responses."""
    steps, sizes = {}, {}
    with threadpool_limits(1):
        log, rng = MemoryLog(), np.random.default_rng(0)
        for participant_id in range(1, OTHER_PARTICIPANT_COUNT + 1):
            for _, label, _ in _simulate_answers(log, participant_id, ANSWERS_PER_PARTICIPANT, rng):
                log.append_label(label)
                train_due_versions(log, get_components(RISK_MODELS), [participant_id])
        for number, (participant_states, _, step) in enumerate(
            _simulate_answers(log, NEW_PARTICIPANT_ID, 500, rng), 1
        ):
            steps[number] = step
            sizes[number] = len(serialize_participant_states(participant_states))
        pairs = [(time_call(steps[10]).wall, time_call(steps[500]).wall) for _ in range(REPEATS)]
    early, late = 1000 * np.median(pairs, axis=0)
    yield BenchmarkResult(
        "scoring_growth",
        "Updating and scoring all five models at a person's 500th answer, against their 10th",
        float(late / early),
        "×",
        f"{format_number(late)} and {format_number(early)} ms for {ITEMS} items;"
        f" their state is {sizes[500]:,} and {sizes[10]:,} bytes",
        max_target=1.1,
    )


def _simulate_answers(
    log: MemoryLog, participant_id: int, count: int, rng: np.random.Generator
) -> Iterator[tuple[StateByComponent, Label, Callable[[], object]]]:
    """Yield, after each answer, the participant's states, its label, and the next answer's work."""
    participant_states: StateByComponent = {}
    for number in range(count):
        models = Forecaster(log.get_versions(participant_id), log.predictors, "hybrid")
        observation = _make_observation(number, rng)
        next_observation = _make_observation(number + 1, rng)
        participant_states, forecast = models.forecast_risk(participant_states, observation)
        observed = rng.random() < 0.1 + 0.3 * (observation.answers["item0"] > 0)
        label = Label(participant_id, forecast, observed, "none")
        yield (
            participant_states,
            label,
            partial(_update_and_forecast, models, participant_states, label, next_observation),
        )
        participant_states = models.update_participant_states(participant_states, label)


def _update_and_forecast(
    models: Forecaster, participant_states: StateByComponent, label: Label, observation: Observation
) -> object:
    return models.forecast_risk(
        models.update_participant_states(participant_states, label), observation
    )


def _make_observation(number: int, rng: np.random.Generator) -> Observation:
    answers = {f"item{index}": float(value) for index, value in enumerate(rng.normal(size=ITEMS))}
    slot = _make_slot(number)
    return Observation(
        answers, rng.random() < 0.25, slot.local_time, slot, _make_slot(number + 1), {}
    )


def _make_slot(number: int) -> PromptSlot:
    day, beep = divmod(number, BEEPS)
    local_time = START + timedelta(days=day, minutes=100 * beep)
    return PromptSlot(local_time, local_time.date(), 1, day + 1, beep + 1)
