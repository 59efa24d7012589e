"""Commands for access control: staff accounts and API tokens."""

from typing import Annotated, Literal

import typer

from jitai.cli.common import STUDY_PANEL, StudyOption, open_study, print_table
lazy from jitai.store import Role
lazy from jitai.study.access.members import (
    add_member,
    list_members,
    remove_member,
    renew_invitation,
)
lazy from jitai.study.access.tokens import create_token, revoke_token

app = typer.Typer()
staff_app = typer.Typer(help="Manage the staff who sign in to the console.", no_args_is_help=True)
token_app = typer.Typer(help="Manage API tokens.", no_args_is_help=True)
app.add_typer(staff_app, name="staff", rich_help_panel=STUDY_PANEL)
app.add_typer(token_app, name="token", rich_help_panel=STUDY_PANEL)

INVITATION_MESSAGE = (
    "With `jitai serve` running, they choose a password at this link, within 3 days:"
)
UsernameArgument = Annotated[str, typer.Argument(help="The staff member's username.")]


@staff_app.command("add")
def add_staff(
    username: UsernameArgument,
    role: Annotated[
        Literal["admin", "clinician", "researcher"],
        typer.Option(help="The staff member's role in this study."),
    ],
    study: StudyOption = None,
) -> None:
    """Give a user a role in a study. Use this to create the first admin."""
    target = f"username={username} role={role}"
    with open_study(study, "add staff", target=target) as (context, study_id):
        link = add_member(context, study_id, username, Role(role), by_operator=True)
    print(
        f"{INVITATION_MESSAGE}\n{link}"
        if link
        else f"The existing account {username} is now {role}."
    )


@staff_app.command("reset")
def reset_staff(username: UsernameArgument, study: StudyOption = None) -> None:
    """Issue a new invitation to a user who has lost their password or authenticator."""
    with open_study(study, "reset staff", target=f"username={username}") as (context, study_id):
        print(f"{INVITATION_MESSAGE}\n{renew_invitation(context, study_id, username)}")


@staff_app.command("remove")
def remove_staff(username: UsernameArgument, study: StudyOption = None) -> None:
    """Remove a user's access to a study, and revoke the tokens that they created."""
    with open_study(study, "remove staff", target=f"username={username}") as (context, study_id):
        remove_member(context, study_id, username)
    print(f"{username} no longer has access.")


@staff_app.command("list")
def list_staff(study: StudyOption = None) -> None:
    """List a study's staff."""
    with (
        open_study(study, "list staff") as (context, study_id),
        context.database.open_read_session() as session,
    ):
        members = list_members(session, study_id)
    print_table(
        ["username", "role", "account"],
        [
            (member.username, member.role, "ready" if member.has_signed_up else "invited")
            for member in members
        ],
    )


@token_app.command("create")
def create_api_token(
    name: Annotated[str, typer.Argument(help="A name that identifies the token.")],
    role: Annotated[
        Literal["admin", "clinician", "researcher", "device"],
        typer.Option(help="The role whose permissions the token has."),
    ],
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Allow only requests that read data.")
    ] = False,
    study: StudyOption = None,
) -> None:
    """Create an API token. It is shown only once."""
    with open_study(study, "make token") as (context, study_id):
        print(create_token(context, study_id, name, Role(role), read_only=read_only))


@token_app.command("revoke")
def revoke_api_token(
    name: Annotated[str, typer.Argument(help="The token's name.")], study: StudyOption = None
) -> None:
    """Revoke an API token."""
    with open_study(study, "end token") as (context, study_id):
        revoke_token(context, study_id, name)
    print(f"The token '{name}' is revoked.")
