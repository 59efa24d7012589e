"""Signing in and out, accepting invitations, and passwordless sign-in to a local demo."""

from ipaddress import ip_address
from typing import Annotated

import segno
from fastapi import APIRouter, Depends, Form, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from markupsafe import Markup

from jitai.context.application import ApplicationContext
from jitai.core.errors import InputError, NotFoundError
from jitai.store import Role
from jitai.study.access.logins import (
    ThrottledError,
    accept_invitation,
    build_totp,
    sign_in,
    sign_out,
)
from jitai.study.access.members import get_invited_member
from jitai.web.access import LOGIN_COOKIE, AuthenticatedIdentity
from jitai.web.console.pages import RETURN_PATH_COOKIE, get_return_path
from jitai.web.dependencies import ContextDependency, ReadSession
from jitai.web.templating import render_page

CredentialField = Annotated[str, Form(max_length=1000)]


async def _require_same_origin(request: Request) -> None:
    """Reject cross-origin POSTs by `Sec-Fetch-Site`, as there is no CSRF token before sign-in."""
    if request.method == "POST" and request.headers.get("Sec-Fetch-Site") in (
        "cross-site",
        "same-site",
    ):
        raise HTTPException(403, "This form was sent from another site.")


router = APIRouter(dependencies=[Depends(_require_same_origin)])


@router.get("/", name="front_door")
def redirect_from_root(request: Request, context: ContextDependency) -> Response:
    """Redirect to the console or, in a local demo, sign in and open the on-screen phone."""
    if _is_local_demo(request):
        return _sign_in_to_demo(request, context, Role.ADMIN, "/phone")
    return RedirectResponse("/console", 303)


@router.get("/console", name="choose_study")
def show_study_list(identity: AuthenticatedIdentity) -> Response:
    """List the staff member's studies, or redirect if there is exactly one."""
    if len(identity.actors) == 1:
        return RedirectResponse(f"/console/{identity.actors[0].study}", 303)
    return render_page(
        "console/studies.html", actors=identity.actors, csrf_token=identity.csrf_token
    )


@router.get("/sign-in", name="show_sign_in")
def show_sign_in(request: Request) -> HTMLResponse:
    """Show the sign-in form."""
    return render_page(
        "console/sign_in.html", error_message=None, username="", is_demo=_is_local_demo(request)
    )


@router.post("/sign-in", name="submit_sign_in")
def submit_sign_in(
    request: Request,
    context: ContextDependency,
    username: CredentialField = "",
    password: CredentialField = "",
    code: CredentialField = "",
) -> Response:
    """Sign in with a password and a one-time code, and redirect to the requested page."""
    address = request.client.host if request.client else ""
    try:
        login_token = sign_in(context, username, password, code, address)
    except InputError as error:
        status = 429 if isinstance(error, ThrottledError) else 422
        return render_page(
            "console/sign_in.html", status, error_message=error, username=username, is_demo=False
        )
    return _redirect_with_login_cookie(context, login_token, get_return_path(request))


@router.post("/sign-in/demo", name="enter_demo")
def submit_demo_sign_in(
    request: Request, context: ContextDependency, role: Annotated[Role, Form()]
) -> Response:
    """Sign in to a local demo with `role`, without credentials."""
    if not _is_local_demo(request):
        raise NotFoundError("There is no such page.")
    return _sign_in_to_demo(request, context, role, "")


@router.post("/sign-out", name="submit_sign_out")
def submit_sign_out(
    request: Request, _: AuthenticatedIdentity, context: ContextDependency
) -> Response:
    """End the login, and delete its cookie."""
    sign_out(context, request.cookies.get(LOGIN_COOKIE, ""))
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(LOGIN_COOKIE)
    return response


@router.get("/invitation/{token}", name="show_invitation")
def show_invitation(token: str, context: ContextDependency, session: ReadSession) -> HTMLResponse:
    """Show the account setup form, with the QR code for an authenticator app."""
    return _render_invitation(token, context, session, None)


@router.post("/invitation/{token}", name="submit_invitation")
def submit_invitation(
    token: str,
    context: ContextDependency,
    session: ReadSession,
    password: CredentialField = "",
    code: CredentialField = "",
) -> Response:
    """Set the invited staff member's password, and sign them in."""
    try:
        return _redirect_with_login_cookie(
            context, accept_invitation(context, token, password, code)
        )
    except InputError as error:
        return _render_invitation(token, context, session, error)


def _render_invitation(
    token: str, context: ApplicationContext, session: ReadSession, error: InputError | None
) -> HTMLResponse:
    totp = build_totp(context, get_invited_member(session, token, context.clock()))
    qr_code = segno.make(totp.provisioning_uri()).svg_inline(
        scale=4, light="white", title="QR code"
    )
    status = 422 if error else 200
    return render_page(
        "console/invitation.html", status, totp=totp, qr_code=Markup(qr_code), error_message=error
    )


def _redirect_with_login_cookie(
    context: ApplicationContext, login_token: str, path: str = "/console"
) -> Response:
    response = RedirectResponse(path, 303)
    secure = context.public_url.startswith("https://")
    response.set_cookie(LOGIN_COOKIE, login_token, httponly=True, secure=secure, samesite="lax")
    response.delete_cookie(RETURN_PATH_COOKIE)
    return response


def _is_local_demo(request: Request) -> bool:
    if request.app.state.demo is None or request.client is None:
        return False
    # Checking the host name as well as the client's address prevents DNS rebinding.
    is_local_hostname = request.url.hostname in ("127.0.0.1", "localhost")
    return is_local_hostname and ip_address(request.client.host).is_loopback


def _sign_in_to_demo(
    request: Request, context: ApplicationContext, role: Role, path: str
) -> Response:
    demo = request.app.state.demo
    return _redirect_with_login_cookie(
        context, demo.log_in_as(role), f"/console/{demo.simulation.study.name}{path}"
    )
