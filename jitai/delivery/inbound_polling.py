"""Polls the provider for inbound texts and calls whose webhook was lost, as in an outage."""

import logging
from collections.abc import Sequence
from datetime import timedelta

from jitai.context.application import ApplicationContext
from jitai.core.exception_logging import log_redacted_exception
from jitai.delivery.channels.sender import InboundMessage, Sender, SendError
from jitai.delivery.redacted_messages import is_redacted, report_redacted_text
from jitai.delivery.replies import (
    is_inbound_processed,
    is_subscription_keyword,
    mark_inbound_processed,
    receive_call,
    receive_reply,
)
from jitai.study.heartbeats import get_last_heartbeat, record_heartbeat

logger = logging.getLogger(__name__)

POLL_HEARTBEAT = "replies"
# Polls overlap, because the provider's list may lag and its clock may differ from this one.
POLL_OVERLAP = timedelta(hours=2)


def poll_inbound_messages(context: ApplicationContext, sender: Sender) -> None:
    """Process the unprocessed inbound messages since the last poll that any worker completed."""
    with context.database.open_read_session() as session:
        since = (
            min(get_last_heartbeat(session, POLL_HEARTBEAT) or context.clock(), context.clock())
            - POLL_OVERLAP
        )
    try:
        messages = sender.list_inbound_messages(since)
    except SendError as error:
        logger.warning(
            "Listing inbound messages failed: %s", error, extra={"action": "list_replies"}
        )
        return
    with context.database.open_read_session() as session:
        missed_messages = [
            message
            for message in messages
            if not is_inbound_processed(session, message.provider_id)
        ]
    processed_keywords = [
        message
        for message in messages
        if _is_opt_keyword(message) and message not in missed_messages
    ]
    for message in missed_messages:
        try:
            _process_message(context, message, processed_keywords)
        except Exception as error:
            log_redacted_exception(error)
    record_heartbeat(context, POLL_HEARTBEAT)


def _process_message(
    context: ApplicationContext,
    message: InboundMessage,
    processed_keywords: Sequence[InboundMessage],
) -> None:
    if message.body is None:
        receive_call(context, message.provider_id, message.phone)
    elif is_redacted(message):
        report_redacted_text(context, message)
    elif _is_opt_keyword(message) and any(
        other.phone == message.phone and other.sent_at > message.sent_at
        for other in processed_keywords
    ):
        mark_inbound_processed(context, message.provider_id)  # A later STOP or START supersedes it.
    else:
        receive_reply(
            context,
            message.provider_id,
            message.phone,
            message.body,
            sent_at=message.sent_at,
            is_toll_free=message.is_toll_free,
        )


def _is_opt_keyword(incoming: InboundMessage) -> bool:
    return is_subscription_keyword(incoming.body or "", is_toll_free=incoming.is_toll_free)
