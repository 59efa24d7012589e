"""The page that erases a participant after an admin types their code as confirmation."""

from typing import Annotated

from fastapi import APIRouter, Form, Request
from fastapi.responses import HTMLResponse, Response

from jitai.core.errors import InputError
from jitai.operations.erasure.deletion import erase_participant
from jitai.operations.erasure.review import describe_removals, review_erasure
from jitai.study.lookup import find_participant
from jitai.web.access import ManageActor
from jitai.web.console.pages import redirect_with_flash, render_console_page
from jitai.web.dependencies import ContextDependency, ReadSession

router = APIRouter(prefix="/participants/{code}/erase")


@router.get("", name="view_erasure")
def show_erasure_page(
    request: Request, actor: ManageActor, code: str, session: ReadSession
) -> HTMLResponse:
    """Show what an erasure would delete, and anything that blocks it."""
    review = review_erasure(session, find_participant(session, actor.study_id, code))
    return render_console_page(request, "erase.html", code=review.code, review=review)


@router.post("", name="erase")
def submit_erasure(
    request: Request,
    actor: ManageActor,
    code: str,
    context: ContextDependency,
    confirmation_code: Annotated[str, Form(alias="typed")],
    discard_unpaid: Annotated[bool, Form()] = False,
) -> Response:
    """Erase the participant if `confirmation_code` equals their code."""
    if confirmation_code.strip() != code:
        raise InputError("The code that you typed is not this participant's.")
    review = erase_participant(context, actor.study_id, code, discard_unpaid=discard_unpaid)
    confirmation = "The participant is erased. The shared models are being learned again."
    return redirect_with_flash(request, "", " ".join([confirmation, *describe_removals(review)]))
