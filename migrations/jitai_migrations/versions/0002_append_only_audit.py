"""The audit trail can only be added to."""

from alembic import op

revision = "0002"
down_revision = "0001"

REFUSAL = "'The audit trail is append-only'"


def upgrade() -> None:
    if op.get_bind().dialect.name == "sqlite":
        for change in ("UPDATE", "DELETE"):
            op.execute(
                f"CREATE TRIGGER audit_entry_no_{change.lower()} BEFORE {change} ON audit_entry"
                f" BEGIN SELECT RAISE(ABORT, {REFUSAL}); END"
            )
        return
    op.execute(
        "CREATE FUNCTION refuse_audit_change() RETURNS trigger LANGUAGE plpgsql"
        f" AS $$ BEGIN RAISE EXCEPTION {REFUSAL}; END $$"
    )
    op.execute(
        "CREATE TRIGGER audit_entry_append_only BEFORE UPDATE OR DELETE OR TRUNCATE"
        " ON audit_entry EXECUTE FUNCTION refuse_audit_change()"
    )
