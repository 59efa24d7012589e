"""The crisis resource pages. They require no token, so that even an invalid link can reach them."""

import re
from contextlib import suppress
from functools import partial
from typing import Any

from babel import negotiate_locale
from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from sqlmodel import Session

from jitai.core.errors import InputError
from jitai.read_models.study_protocols import find_translated_protocol, load_current_protocols
from jitai.scheduling.prompt_links import load_prompt_context
from jitai.store import Participant
from jitai.study.lookup import get_participant_protocol, get_translated_protocol
from jitai.study.participants.tokens import authenticate_personal_link, build_help_path
from jitai.web.dependencies import ContextDependency, RowId, read_in_reserved_thread
from jitai.web.templating import build_locale_variables, render_page

router = APIRouter()
PARTICIPANT_PATH_PREFIXES = ("/p/", "/me/", "/s/", "/help/")
MAX_CANDIDATE_STUDIES = 20


@router.api_route("/help", name="for_an_unknown_visitor", methods=["GET", "HEAD"])
async def show_generic_help(
    request: Request, context: ContextDependency, offline: bool = False
) -> HTMLResponse:
    """Show crisis resources to a visitor whose study is unknown."""
    page_variables = await read_in_reserved_thread(
        context, partial(_build_anonymous_variables, request)
    )
    return _render_help(page_variables, offline)


@router.api_route("/help/{study_id}/{language}", name="of_a_study", methods=["GET", "HEAD"])
async def show_study_help(
    request: Request,
    study_id: RowId,
    language: str,
    context: ContextDependency,
    offline: bool = False,
) -> HTMLResponse:
    """Show a study's crisis resources in `language`."""

    def render_study_help(session: Session) -> HTMLResponse:
        if (protocol := find_translated_protocol(session, study_id, language)) is None:
            return _render_unknown_link_in_session(request, session)
        return _render_help(build_locale_variables(protocol), offline)

    return await read_in_reserved_thread(context, render_study_help)


def _render_help(variables: dict[str, Any], offline: bool) -> HTMLResponse:
    # The service worker caches the `offline` variant, and shows it when a navigation fails.
    return render_page("offline.html" if offline else "help.html", **variables)


def render_unknown_link(request: Request) -> HTMLResponse:
    """Render the 404 page for an invalid participant link."""
    with request.app.state.context.database.open_read_session() as session:
        return _render_unknown_link_in_session(request, session)


def _render_unknown_link_in_session(request: Request, session: Session) -> HTMLResponse:
    return render_page("unknown_link.html", 404, **_build_anonymous_variables(request, session))


def get_crisis_variables(request: Request, session: Session) -> dict[str, Any]:
    """Return the crisis line and help link for an error page, by the link in `request`."""
    with suppress(InputError):
        if participant := _find_participant_by_path(session, request.url.path):
            crisis_line = get_participant_protocol(session, participant).crisis_line
            return {"crisis_line": crisis_line, "help_link": build_help_path(participant)}
    return {"crisis_line": _build_anonymous_variables(request, session).get("crisis_line")}


def _find_participant_by_path(session: Session, path: str) -> Participant | None:
    _, link_kind, token, *_ = f"{path}//".split("/")
    if link_kind == "me":
        return authenticate_personal_link(session, token, allow_suspended=True)
    return load_prompt_context(session, token).participant if link_kind == "p" else None


def _build_anonymous_variables(request: Request, session: Session) -> dict[str, Any]:
    """Build the template variables for a visitor whose study is unknown.

    It uses the browser's language if a study has it, and a crisis line only if all share it.
    """
    protocols = load_current_protocols(session, MAX_CANDIDATE_STUDIES)
    if not protocols:
        return {}
    translations = {
        language.lower(): (study_id, language)
        for study_id, protocol in protocols.items()
        for language in protocol.languages
    }
    accept_language = request.headers.get("Accept-Language", "").lower()
    requested_languages = re.findall(r"[a-z][a-z-]+", accept_language)
    best_match = (negotiate_locale(requested_languages, translations, sep="-") or "").lower()
    study_id, language = translations.get(best_match, (max(protocols), ""))
    variables = build_locale_variables(get_translated_protocol(session, study_id, language))
    has_shared_crisis_line = len({protocol.crisis_line for protocol in protocols.values()}) == 1
    return variables if has_shared_crisis_line else variables | {"crisis_line": None}
