"""The page that the link in an alert's text message opens.

Only a POST acknowledges the alert, because phones prefetch links with GET.
"""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, RedirectResponse

from jitai.read_models.alert_links import load_alert_link_target
from jitai.study.alerts.acknowledgement import acknowledge_by_link
from jitai.web.dependencies import ContextDependency, ReadSession, RowId
from jitai.web.templating import render_page

router = APIRouter(prefix="/a/{alert_id}/{person_id}/{signature}", include_in_schema=False)


@router.api_route("", name="show_alert", methods=["GET", "HEAD"])
def show_alert(
    alert_id: RowId,
    person_id: RowId,
    signature: str,
    context: ContextDependency,
    session: ReadSession,
) -> HTMLResponse:
    """Show the alert with its participant's code, but no answers or contact details."""
    target = load_alert_link_target(context, session, alert_id, person_id, signature)
    return render_page(
        "alert.html",
        alert=target.alert,
        code=target.participant_code,
        console_path=f"/console/{target.study_name}/participants/{target.participant_code}",
        now=context.clock(),
        help_link=None,
    )


@router.post("", name="acknowledge")
def submit_acknowledgement(
    alert_id: RowId, person_id: RowId, signature: str, context: ContextDependency
) -> RedirectResponse:
    """Acknowledge the alert on behalf of the link's recipient."""
    acknowledge_by_link(context, alert_id, person_id, signature)
    return RedirectResponse(f"/a/{alert_id}/{person_id}/{signature}", 303)
