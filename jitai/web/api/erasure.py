"""The API route that erases a participant."""

from typing import Annotated

from fastapi import APIRouter, Query

from jitai.operations.erasure.deletion import erase_participant
from jitai.web.access import ManageActor
from jitai.web.dependencies import ContextDependency

router = APIRouter()


@router.delete("/participants/{code}", name="erase", status_code=204)
def delete_participant_data(
    actor: ManageActor,
    code: str,
    context: ContextDependency,
    discard_unpaid: Annotated[bool, Query(description="Erase although money is owed.")] = False,
) -> None:
    """Permanently delete all of a participant's data, and retrain the shared models.

    The status is 409 while an urgent alert about them is unresolved, or money is owed to them. The
    audit trail keeps the amount of each payment and of an unpaid balance.
    """
    erase_participant(context, actor.study_id, code, discard_unpaid=discard_unpaid)
