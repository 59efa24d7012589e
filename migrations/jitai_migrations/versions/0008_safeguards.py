"""Alert codes, the revocation journal, deduplicated submissions and delivery safeguards."""

import re

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

# The texts that earlier releases wrote. A pattern's groups make the deduplication key.
ALERT_TEXT_PATTERNS = {
    "safety.rule_matched": r"Safety rule (.+) matched\.",
    "support_request.page": r"The participant asked for support now\.",
    "support_request.keypress": r"Asked to speak to someone during a call\.",
    "support_request.inbound_call": r"Rang the study's number\.",
    "reply.inbound_text": r"Sent a text of their own\.",
    "risk.call_unanswered": r"Risk reached tier .+, and the call went unanswered\.",
    "risk.tier_reached": r"Risk reached tier .+",
    "on_call.unacknowledged": r"Nobody on call has acknowledged alert (\d+)\.",
    "on_call.unreachable": r"Nobody on call can be reached for alert (\d+)\.",
    "on_call.opted_out": r"(.+) is skipped until they reply START\.",
    "spending.cap_reached": r"The daily spending cap was reached on ([\d-]+)\. .+",
    "stall.sending": r"Sending has stalled.+",
    "stall.learning": r"Learning has stalled.+",
    "delivery.message_undelivered": r"The (.+) (?:may not have arrived|did not arrive): (.+)\.",
    "delivery.prompt_failed": r"A prompt was not sent: preparing it raised (.+)\.",
    "delivery.prompts_expired": r"Prompts expired unsent.+",
    "delivery.replanning_failed": r"Their prompts still follow the old schedule\. (.+)",
    "opt_out.stop": r"Replied STOP.+",
    "opt_out.start": r"Replied START.+",
    "model.decision_failed": r"A response was stored without a decision: deciding raised (.+)\.",
    "model.prediction_failed": r"The model (\S+) of (\S+) gave no risk: (.+)\.",
    "model.labelling_failed": r"A model of (\S+) failed: (.+)\.",
    "model.learning_failed": r"The models of (\S+) have stopped learning: (.+)\.",
    "model.refit_failed": r"The model (\S+) of (\S+): (.+)\.",
    "prognosis.detached": r"Prognosis (\d+) was detached.+",
    "prognosis.erased": r"Prognosis (\d+), of .+",
    "consent.missing": r"Prompts are withheld until version (\d+) .+",
    "withdrawal.by_participant": r"The participant withdrew on their own page\.",
    "withdrawal.erased": r"Someone who withdrew was erased.+",
    "silence.no_responses": r"Has answered no prompt on (\d+) days in a row\.",
}
# Only a Twilio sender writes `usage`, at its first claim; only Twilio's events write `inbound`.
RECORD_PAST_REAL_SENDING = """
INSERT INTO real_sending (id, recorded_at)
SELECT 1, CURRENT_TIMESTAMP
WHERE NOT EXISTS (SELECT 1 FROM installation WHERE simulated)
AND (
    EXISTS (SELECT 1 FROM usage)
    OR EXISTS (SELECT 1 FROM inbound)
    OR EXISTS (SELECT 1 FROM message WHERE provider_id <> 'on-screen')
)
"""
LINKED_TABLES = ("study", "on_call", "payout", "reply", "response", "decision")


def upgrade() -> None:
    _add_alert_codes()
    _add_safety_match_ids()
    _create_deduplication_tables()
    _add_late_questionnaires()
    _create_real_sending_table()
    _add_retry_count_and_dialled_clinician()
    _add_journal_position()
    _add_retraining_position()


def _add_alert_codes() -> None:
    op.add_column("alert", sa.Column("code", sa.String(), nullable=False, server_default=""))
    op.add_column("alert", sa.Column("deduplication_key", sa.String(), nullable=True))
    op.add_column("alert", sa.Column("rule_name", sa.String(), nullable=True))
    connection = op.get_bind()
    alerts = connection.execute(sa.text("SELECT id, kind, detail FROM alert")).all()
    if alerts:
        connection.execute(
            sa.text(
                "UPDATE alert SET code = :code, deduplication_key = :key, rule_name = :rule_name"
                " WHERE id = :id"
            ),
            [{"id": id, **_parse_alert_text(kind, detail)} for id, kind, detail in alerts],
        )


def _parse_alert_text(kind: str, detail: str) -> dict[str, str | None]:
    for code, pattern in ALERT_TEXT_PATTERNS.items():
        if code.startswith(f"{kind}.") and (match := re.fullmatch(pattern, detail, re.DOTALL)):
            rule_name = match[1] if kind == "safety" else None
            return {"code": code, "key": ":".join(match.groups()), "rule_name": rule_name}
    return {"code": f"{kind}.unknown", "key": None, "rule_name": None}


def _add_safety_match_ids() -> None:
    """Record the safety rule matches that a response has already reported."""
    op.add_column("response", sa.Column("safety_match_ids", sa.JSON(), nullable=True))


def _create_deduplication_tables() -> None:
    """Tables that deduplicate form submissions and support requests."""
    op.create_table(
        "form_submission",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("request_hash", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("encrypted_response", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_form_submission")),
        sa.UniqueConstraint("request_hash", name=op.f("uq_form_submission_request_hash")),
    )
    op.create_table(
        "support_request",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("participant_id", sa.Integer(), nullable=False),
        sa.Column("submission", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(
            ["participant_id"], ["participant.id"], name=op.f("fk_support_request_participant_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_support_request")),
        sa.UniqueConstraint(
            "participant_id",
            "submission",
            name=op.f("uq_support_request_participant_id_submission"),
        ),
    )


def _add_late_questionnaires() -> None:
    """Record questionnaires that were added after their days had passed."""
    for name, default in (("overdue_questionnaires", "[]"), ("questionnaire_starts", "{}")):
        op.add_column(
            "participant", sa.Column(name, sa.JSON(), nullable=False, server_default=default)
        )


def _create_real_sending_table() -> None:
    """The record that a database sends to real phones."""
    op.create_table(
        "real_sending",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("recorded_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("countries", sa.String(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_real_sending")),
    )
    op.execute(RECORD_PAST_REAL_SENDING)


def _add_retry_count_and_dialled_clinician() -> None:
    """Messages count their retries, and interventions record the clinician who was dialled."""
    retry_count = sa.Column("retry_count", sa.Integer(), nullable=False, server_default="0")
    op.add_column("message", retry_count)
    foreign_key = sa.ForeignKey("on_call.id")
    on_call_id = sa.Column("dialled_on_call_id", sa.Integer(), foreign_key, nullable=True)
    op.add_column("intervention", on_call_id, inline_references=True)


def _add_journal_position() -> None:
    """The position in the revocation journal, and ids in links that SQLite never reuses."""
    for column in (
        sa.Column("journal_id", sa.String()),
        sa.Column("journal_directory", sa.String()),
        sa.Column("journal_database", sa.String()),
        sa.Column("journal_sequence", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("journal_is_split", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("sealed_journal_key", sa.LargeBinary()),
    ):
        op.add_column("installation", column)
    if op.get_bind().dialect.name == "sqlite":
        options = {"sqlite_autoincrement": True}
        for table_name in LINKED_TABLES:
            with op.batch_alter_table(table_name, recreate="always", table_kwargs=options):
                pass


def _add_retraining_position() -> None:
    """Record that an outcome's shared models await retraining after an erasure."""
    op.add_column("outcome_log", sa.Column("retrain_from", sa.Integer(), nullable=True))
    # The cached prediction history has a new layout. The worker fills the table again.
    op.execute("DELETE FROM past")
