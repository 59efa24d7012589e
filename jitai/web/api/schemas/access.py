"""Request and response bodies of the routes in `jitai.web.api.access`."""

from datetime import datetime

from pydantic import BaseModel

from jitai.store import Role
from jitai.web.api.schemas.base import ResponseSchema


class StudyMemberSchema(ResponseSchema, title="Member"):
    """A staff member. `has_signed_up` is false until they have accepted their invitation."""

    username: str
    role: Role
    has_signed_up: bool


class AuditLogItemSchema(ResponseSchema, title="AuditLine"):
    """One entry of the audit trail."""

    id: int
    at: datetime
    actor: str
    action: str
    participant: str | None
    target: str


class StaffRoleRequest(BaseModel, title="RoleGiven"):
    """The role to give a staff member."""

    role: Role


class InvitationResponse(BaseModel, title="Invitation"):
    """The invitation link for a new account. It is null if the account already exists."""

    link: str | None


class TokenRequest(BaseModel, title="TokenWanted"):
    """The API token to create."""

    name: str
    role: Role
    read_only: bool = False


class CreatedTokenResponse(BaseModel, title="TokenMade"):
    """The secret value of a new API token."""

    token: str


class TokenResponse(ResponseSchema, title="TokenOut"):
    """An API token, without its secret value."""

    name: str
    role: Role
    read_only: bool
    created_by: str | None
    created_at: datetime
