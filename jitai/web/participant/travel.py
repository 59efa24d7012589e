"""Offers to switch to the phone's time zone. A page's script fetches the offer with that zone."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from jitai.scheduling.timezone_changes import authenticate_timezone_link, change_timezone
from jitai.store.participants import to_local_time
from jitai.study.participants.details import ZoneName
from jitai.web.dependencies import ContextDependency, ReadSession
from jitai.web.templating import render_participant_page

router = APIRouter()


@router.get("/p/{token}/zone", name="offer_zone")
@router.get("/me/{token}/zone", name="offer_zone")
def show_timezone_offer(
    request: Request, token: str, zone: ZoneName, context: ContextDependency, session: ReadSession
) -> Response:
    """Render the offer, or respond with 204 if `zone` has the participant's UTC offset."""
    now = context.clock()
    participant = authenticate_timezone_link(session, _get_link_kind(request), token, now)
    current_time, device_time = participant.to_local_time(now), to_local_time(now, zone)
    if current_time.utcoffset() == device_time.utcoffset():
        return Response(status_code=204)
    page_variables = {
        "action": request.url.path,
        "zone": zone,
        "current_time": current_time,
        "device_time": device_time,
    }
    return render_participant_page(
        session, participant, "timezone_offer.html", 200, **page_variables
    )


@router.post("/p/{token}/zone", name="change_zone")
@router.post("/me/{token}/zone", name="change_zone")
def submit_timezone_change(
    request: Request,
    token: str,
    zone: Annotated[str, Form()],
    context: ContextDependency,
    session: ReadSession,
) -> Response:
    """Switch the participant to the time zone `zone`."""
    participant = change_timezone(context, _get_link_kind(request), token, zone)
    return render_participant_page(
        session, participant, "timezone_changed.html", zone=participant.timezone
    )


def _get_link_kind(request: Request) -> str:
    return request.url.path.split("/")[1]
