"""Estimates the cost of one participant's messages."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from jitai.core.encryption import generate_token
from jitai.delivery.channels.segments import count_segments
from jitai.protocol import Protocol
from jitai.trials.simulated_cohort import MEAN_ANSWER_DELAY, plan_questionnaire


@dataclass(frozen=True)
class MessagePrices:
    """The price of an SMS segment and of a call. `public_url` determines the length of links."""

    segment: float
    call: float
    public_url: str


@dataclass(frozen=True)
class MessageCost:
    """The expected count and cost of one kind of message. The field names are `--json` keys."""

    kind: str
    messages: float
    segments: float
    cost: float


def estimate_message_costs(
    protocol: Protocol,
    intervention_counts: Mapping[str, float],
    compliance: float,
    prices: MessagePrices,
) -> list[MessageCost]:
    """Return the expected cost per participant of each kind of message that is sent."""
    link = f"{prices.public_url.rstrip('/')}/p/{generate_token()}"
    costs = []
    for kind, message_count, texts in _iter_expected_texts(
        protocol, intervention_counts, compliance
    ):
        segment_count = message_count * fmean(
            count_segments(text.replace("{link}", link)) for text in texts
        )
        costs.append(
            MessageCost(kind, message_count, segment_count, segment_count * prices.segment)
        )
    costs += [
        MessageCost(
            f"tier {name}", intervention_counts[name], 0.0, intervention_counts[name] * prices.call
        )
        for name, tier in protocol.tiers.items()
        if tier.action == "call"
    ]
    return [cost for cost in costs if cost.messages]


def _iter_expected_texts(
    protocol: Protocol, intervention_counts: Mapping[str, float], compliance: float
) -> Iterator[tuple[str, float, Sequence[str]]]:
    """Yield each kind of text message with its expected count and its possible bodies."""
    plans = {name: plan_questionnaire(protocol, name) for name in protocol.questionnaires}
    reminder_count = sum(
        len(plans[name]) * (1 - compliance + compliance * math.exp(-delay / MEAN_ANSWER_DELAY))
        for name, questionnaire in protocol.questionnaires.items()
        for delay in questionnaire.reminders
    )
    bursts = {prompt.burst for prompt in plans[protocol.select_questionnaire(None)]}
    yield "welcome", 1.0, [protocol.messages.welcome]
    yield "prompts", float(sum(map(len, plans.values()))), [protocol.messages.prompt]
    yield "reminders", reminder_count, [protocol.messages.reminder]
    yield "resuming", len(bursts) - 1.0, [protocol.messages.resuming]
    for name, tier in protocol.tiers.items():
        if tier.action == "text":
            yield f"tier {name}", intervention_counts[name], tier.messages
