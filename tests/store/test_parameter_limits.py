"""No statement binds one parameter per participant."""

import sqlite3

from sqlalchemy import event
from sqlmodel import select

from jitai.operations.protocol_versions.preview import preview_protocol
from jitai.read_models.progress.attention import list_attention_summaries
from jitai.store import Alert, Participant, Prompt
from jitai.store.conditions import match_any
from jitai.study.participants.enrolment import enrol_participants
from tests.support.harness import edit_protocol_source, on_both_databases, on_sqlite

MAX_PARAMETERS = 99
INTAKE = {"items": ["craving"], "schedule": {"at_start": True, "times": ["12:00"]}}


@on_both_databases
def test_a_list_may_exceed_the_parameter_limit_and_hold_any_text(study):
    codes = ["p1", "it's", "100%", "a\\", ":name", "%(name)s", "?", *map(str, range(70_000))]
    conditions = match_any(Participant.id, range(70_000)), match_any(Participant.code, codes)
    with study.database.open_read_session() as session:
        assert session.exec(select(Participant.code).where(*conditions)).all() == ["p1"]
        assert session.exec(select(Participant).where(match_any(Participant.id, []))).all() == []


@on_sqlite
def test_a_study_may_have_more_participants_than_a_statement_has_parameters(start_study):
    study = start_study(alerts__silence="1 day")
    codes = [f"p{index}" for index in range(MAX_PARAMETERS + 1)]
    details = {"timezone": "UTC", "consent": True}
    rows = {
        code: details | {"code": code, "phone": f"+1202555{100 + index:04}"}
        for index, code in enumerate(codes)
    }
    enrol_participants(study.context, study.id, rows)

    @event.listens_for(study.database.engine, "checkout")
    def limit_parameters(connection, *_):
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, MAX_PARAMETERS)

    study.advance_to_next_prompt()
    study.advance_time_and_run_jobs(days=1, hours=-1)
    assert len(study.list_rows(Alert, Alert.kind == "silence")) == len(codes)
    with study.database.open_read_session() as session:
        assert len(
            list_attention_summaries(
                session, study.id, study.now, include_replies=False, codes=codes
            )
        ) == len(codes)

    source = edit_protocol_source(study.source, questionnaires__intake=INTAKE)
    [replanning] = preview_protocol(study.context, study.id, source).replanning
    study.edit_protocol(questionnaires__intake=INTAKE)
    assert replanning.participants == len(codes)
    assert len(study.list_rows(Prompt, Prompt.questionnaire == "intake")) == len(codes)
