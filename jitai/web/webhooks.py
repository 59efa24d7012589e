"""Twilio's webhooks. A request without a valid Twilio signature is rejected."""

import logging
import re
from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Depends, HTTPException, Request, Response
from twilio.request_validator import RequestValidator
from twilio.twiml.messaging_response import MessagingResponse

from jitai.context.application import ApplicationContext
from jitai.delivery.call_recovery import build_recovery_turn
from jitai.delivery.calls import handle_call_step, report_lost_choice
from jitai.delivery.channels.twilio import parse_delivery_status
from jitai.delivery.channels.twiml import render_twiml
from jitai.delivery.replies import receive_call, receive_reply
from jitai.delivery.status_transitions import receive_status_callback
from jitai.web.dependencies import ContextDependency, RowId

log = logging.getLogger(__name__)

CHOICE_URL_PATTERN = re.compile(r"/messages/(?P<message_id>\d+)/choice(\?token=(?P<token>\w+))?")

router = APIRouter(prefix="/webhooks/twilio", include_in_schema=False)


async def _read_signed_form(request: Request, context: ContextDependency) -> dict[str, str]:
    # Behind a proxy, the URL that Twilio signed is the public one, not the one that arrives.
    url = context.build_url(request.url.path.lstrip("/"))
    url += f"?{request.url.query}" if request.url.query else ""
    form = await request.form(max_files=0)
    validator = RequestValidator(request.app.state.twilio.auth_token.get_secret_value())
    if not validator.validate(url, form, request.headers.get("X-Twilio-Signature", "")):
        raise HTTPException(403, "The signature is missing or wrong.")
    return {name: str(value) for name, value in form.items()}


SignedForm = Annotated[dict[str, str], Depends(_read_signed_form)]


@router.post("/reply", name="reply")
def handle_inbound_text(request: Request, form: SignedForm, context: ContextDependency) -> Response:
    """Process an inbound text message."""
    sid, sender = _require_field(form, "MessageSid"), _require_field(form, "From")
    body, opt_out_type = form.get("Body", ""), form.get("OptOutType", "")
    is_toll_free = request.app.state.twilio.uses_toll_free
    receive_reply(context, sid, sender, body, opt_out_type, is_toll_free=is_toll_free)
    return Response(str(MessagingResponse()), media_type="text/xml")


@router.post("/call", name="call")
def handle_inbound_call_webhook(form: SignedForm, context: ContextDependency) -> Response:
    """Answer an inbound call."""
    speech = receive_call(context, _require_field(form, "CallSid"), form.get("From", ""))
    return Response(render_twiml(speech), media_type="text/xml")


@router.post("/fallback", name="recover_call")
async def recover_call(
    form: SignedForm, context: ContextDependency, tasks: BackgroundTasks, script: str = ""
) -> Response:
    """Continue a call whose webhook failed.

    The response needs neither the database nor the thread pool, either of which may be blocked.
    """
    failed_url = form.get("ErrorUrl", "")
    if (match := CHOICE_URL_PATTERN.search(failed_url)) and form.get("Digits") != "1":
        message_id, token = int(match["message_id"]), match["token"] or ""
        tasks.add_task(
            _store_lost_keypress, context, message_id, token, _require_field(form, "CallSid")
        )
    speech = build_recovery_turn(context, script, failed_url)
    return Response(render_twiml(speech), media_type="text/xml")


def _store_lost_keypress(
    context: ApplicationContext, message_id: int, token: str, call_id: str
) -> None:
    try:
        report_lost_choice(context, message_id, token, call_id)
    except Exception as error:
        # The follow-up that was scheduled at the first keypress still runs.
        fields = {"action": "report_lost_choice"}
        log.error("Storing a lost keypress raised %s", type(error).__name__, extra=fields)


@router.post("/messages/{message_id}/status", name="status", status_code=204)
def handle_status_callback(
    message_id: RowId, form: SignedForm, context: ContextDependency, token: str = ""
) -> None:
    """Record the delivery status of a text message or call."""
    kind, code = "Call" if "CallStatus" in form else "Message", form.get("ErrorCode", "")
    sid, provider_status = _require_field(form, f"{kind}Sid"), _require_field(form, f"{kind}Status")
    error_code = int(code) if code.isdecimal() else None
    receive_status_callback(
        context, message_id, parse_delivery_status(sid, provider_status, error_code), token
    )


@router.post("/messages/{message_id}/{step}", name="call_step")
def post_call_step(
    message_id: RowId, step: str, form: SignedForm, context: ContextDependency, token: str = ""
) -> Response:
    """Return the TwiML for the next step of an outbound call."""
    speech = handle_call_step(
        context, message_id, step, _require_field(form, "CallSid"), form.get("Digits", ""), token
    )
    return Response(render_twiml(speech), media_type="text/xml")


def _require_field(form: dict[str, str], name: str) -> str:
    if not form.get(name):
        raise HTTPException(422, f"{name} is missing.")
    return form[name]
