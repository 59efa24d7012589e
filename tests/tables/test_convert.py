"""Tests the conversion of other tools' exports, directly and through replay and evaluate."""

import csv
import io
from datetime import datetime
from pathlib import Path

import pandas as pd
import pytest

from jitai.core.errors import InputError
from jitai.tables.enrolment import read_enrolment_list
from tests.support.harness import PROTOCOL
from tests.support.replay_cohort import make_replay_cohort

DIARY = """\
Person,Asked,Age,Drinks,Hours slept
007,2025-03-13 09:00,31,0,7.5
007,2025-03-13 21:00,31,,
007,2025-03-15 09:00,31,5,6.25
012,2025-03-14 09:30,44,2,8
012,2025-03-14 18:30,44,1,8
"""
PLAIN = """\
participant,scheduled_at,day,beep,age,drinks,hours_slept
007,2025-03-13T09:00:00,1,1,31,0,7.5
007,2025-03-13T21:00:00,1,2,,,
007,2025-03-15T09:00:00,3,1,31,5,6.25
012,2025-03-14T09:30:00,1,1,44,2,8
012,2025-03-14T18:30:00,1,2,44,1,8
"""
COLUMN_OPTIONS = ("--participant", "Person", "--time", "Asked")
MPATH = '''\
\ufeffconnectionId;alias;sentBeepId;reminderForOriginalSentBeepId;questionListName;\
timeStampScheduled;timeStampSent;timeStampStop;timeZoneOffset;happy_sliderNegPos;\
with_multipleChoice_index;with_multipleChoice_string;story_open;bye_basic
1;Ann;10;0;intake;0;1713430000;1713430100;7200
1;Ann;11;0;main;1713517200;1713517203;1713517260;7200;50;1,3;"""Mum, dad"",""Eva""";"""Secret""";1
1;Ann;12;0;main;1713528000;1713528001;;7200
1;Ann;13;12;main;0;1713528900;1713529000;7200;20;3;"""Tom""";;1
1;Ann;14;0;main;1713538800;1713538801;;7200
'''
SEMA3 = """\
PARTICIPANT_ID,SURVEY_NAME,TRIGGER,SCHEDULED_TS,COMPLETED_TS,URGE,URGE_RT,RESISTED
s1,Daily,scheduled,14/08/2019 09:00,,3,900,<no-response>
s1,Daily,scheduled,2/08/2019 09:00,2/08/2019 09:05,7,1200,1
s1,Daily,scheduled,2/08/2019 13:00,2/08/2019 12:59,-1,800,0
s1,Daily,ad-hoc,,2/08/2019 15:00,9,800,0
s1,Daily,scheduled,2/08/2019 17:00,2/08/2019 17:01,0,700,<not-shown>
"""


@pytest.fixture
def convert(jitai):
    """Return a function that runs `jitai convert` and returns the written table and the output."""

    def run_convert(data, *options):
        Path("raw").write_bytes(data if isinstance(data, bytes) else data.encode())
        result = jitai("convert", "raw", "--out", "plain.csv", *options)
        assert result.status == 0, result.err
        return Path("plain.csv").read_text(), result.out

    return run_convert


def build_workbook(**sheets):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return buffer.getvalue()


def read_diary():
    return pd.read_csv(io.StringIO(DIARY), dtype={"Person": str}, parse_dates=["Asked"])


@pytest.mark.parametrize(
    "build_content",
    [
        lambda: DIARY,
        lambda: "\ufeffSpring diary\n\n" + DIARY.replace(",", ";").replace(".", ",") + ";;;;\n",
        lambda: DIARY.upper(),
        lambda: read_diary().to_csv(index=False, date_format="%d.%m.%Y %H:%M"),
        lambda: read_diary().to_csv(index=False, date_format="%m/%d/%y %I:%M %p"),
        lambda: read_diary().iloc[::-1].to_csv(),
        lambda: build_workbook(notes=pd.DataFrame({"About": ["A diary"]}), data=read_diary()),
    ],
)
def test_a_long_table_converts_identically_from_each_file_format(convert, build_content):
    table, output = convert(build_content(), *COLUMN_OPTIONS)
    assert table == PLAIN
    assert "2 participants, 5 prompts, 4 answered (compliance 80.0%)" in output


def test_converting_a_plain_table_is_idempotent(convert):
    assert convert(PLAIN)[0] == PLAIN


def test_participant_codes_saved_as_floats_are_restored_to_integers(convert):
    assert "\n12,2025" in convert("Person,Asked,x\n12.0,2025-03-13,1", *COLUMN_OPTIONS)[0]


def test_date_and_time_may_be_in_two_columns(convert):
    split = DIARY.replace("Asked", "Date,Asked").replace(" 0", ",0").replace(" 1", ",1")
    assert convert(split.replace(" 2", ",2"), *COLUMN_OPTIONS, "--date", "Date")[0] == PLAIN


def test_unix_and_utc_times_are_converted_to_the_requested_timezone(convert):
    for timestamp in ("1741852800", "1741852800000", "2025-03-13T08:00Z", "2025-03-13 09:00"):
        table, _ = convert(
            f"Person,Asked,x\na,{timestamp},1", *COLUMN_OPTIONS, "--timezone", "Europe/Brussels"
        )
        assert "a,2025-03-13T09:00:00+01:00,1,1,1" in table


def test_each_dropped_row_and_column_is_reported_with_its_reason(convert):
    table, output = convert(
        "Person,Asked,Device ID,Uploaded,Thoughts,Unused,Support,Mood\n"
        "a,2025-03-13 09:00,1,2025-03-20,I missed my bus today,,1,4\n"
        "a,2025-03-13 09:00,1,2025-03-20,I missed my bus today,,1,4\n"
        "a,,1,2025-03-20,,,1,4\n"
        ",2025-03-13 12:00,1,2025-03-20,,,0,5\n"
        "a,2025-03-13 15:00,2,2025-03-21,Had lunch with my sister,,0,6\n",
        *COLUMN_OPTIONS,
    )
    assert table.splitlines()[0] == "participant,scheduled_at,day,beep,support_item,mood"
    for reason in [
        "(another row has the same prompt): line 3",
        "(no time): line 4",
        "(no participant): line 5",
        "(an identifier): device_id",
        "(a date or time): uploaded",
        "(free text): thoughts",
        "(empty): unused",
    ]:
        assert reason in output


def test_mpath_keeps_local_times_merges_reminders_and_drops_free_text(convert):
    table, output = convert(MPATH)
    expected = [
        "participant,scheduled_at,day,beep,answered_at,happy,with",
        '1,2024-04-19T09:00:00,1,1,2024-04-19T09:01:00,50,"Mum dad,option 3"',
        "1,2024-04-19T12:00:00,1,2,2024-04-19T12:16:40,20,option 3",
        "1,2024-04-19T15:00:00,1,3,,,",
    ]
    assert list(csv.reader(table.splitlines())) == list(csv.reader(expected))
    assert "(the questionnaire 'intake'): line 2" in output


def test_sema3_counts_only_completed_prompts_and_clears_placeholders(convert):
    assert convert(SEMA3)[0].splitlines() == [
        "participant,scheduled_at,day,beep,answered_at,urge,resisted",
        "s1,2019-08-02T09:00:00,1,1,2019-08-02T09:05:00,7,1",
        "s1,2019-08-02T13:00:00,1,2,2019-08-02T13:00:00,,0",
        "s1,2019-08-02T17:00:00,1,3,2019-08-02T17:01:00,0,",
        "s1,2019-08-14T09:00:00,13,1,,,",
    ]


@pytest.mark.parametrize(
    "raw",
    [
        "session,created,ended,expired,mood\n"
        "7,2021-03-03 09:00:00,2021-03-03 09:02:00,,3\n7,2021-03-03 13:00:00,,2021-03-03 14:00,\n",
        "id\tcreation_time\tcompletion_time\tmood\tday\tbeep\n"
        "7\t2021-03-03T09:00:00Z\t2021-03-03T09:02:00Z\t3\t1\tNA\n"
        "7\t2021-03-03T13:00:00Z\tNA\tNA\t1\tNA\n7\tNA\tNA\tNA\tNA\tNA\n",
    ],
)
def test_formr_and_openesm_layouts_are_detected(convert, raw):
    assert convert(raw)[0].splitlines()[1:] == [
        "7,2021-03-03T09:00:00,1,1,2021-03-03T09:02:00,3",
        "7,2021-03-03T13:00:00,1,2,,",
    ]


@pytest.mark.parametrize(
    ("raw", "options", "cause"),
    [
        (DIARY, [], "--participant COLUMN and --time COLUMN"),
        (DIARY, ["--participant", "Persn", "--time", "Asked"], "Did you mean 'person'"),
        (DIARY, [*COLUMN_OPTIONS, "--timezone", "Brussels"], "'Brussels' is not a zone"),
        (DIARY, [*COLUMN_OPTIONS, "--out", "raw"], "is the file to be read"),
        ("Person,Asked,x\na,01/02/2025 09:00,1", COLUMN_OPTIONS, "--day-first or --month-first"),
        ("Person,Asked,x\na,1741852800,1", COLUMN_OPTIONS, "--timezone"),
        ("Person,Asked,x\na,2025-03-13,1\na,2025-03-13,2", COLUMN_OPTIONS, "lines 2 and 3"),
        ("Person,Asked,x\na,,1", COLUMN_OPTIONS, "every row would be left out (no time)"),
        ("Person,Asked\na,2025-03-13", COLUMN_OPTIONS, "no column holds answers"),
        (MPATH, ["--questionnaire", "mian"], "Did you mean 'main'"),
    ],
)
def test_an_ambiguous_file_or_invalid_option_is_rejected(jitai, raw, options, cause):
    Path("raw").write_text(raw)
    result = jitai("convert", "raw", "--out", "plain.csv", *options)
    assert result.status
    assert cause in result.err
    assert not Path("plain.csv").exists()


def test_an_enrolment_list_may_be_a_workbook_but_not_one_split_over_sheets():
    participant = {"code": "007", "phone": "+12025550101", "timezone": "UTC"}
    participants = pd.DataFrame([participant | {"start": datetime.fromisoformat("2025-04-03")}])
    assert read_enrolment_list(build_workbook(a=participants), "list") == {
        4: participant | {"start": "2025-04-03"}
    }
    with pytest.raises(InputError, match="'a' and 'b' have the same columns"):
        read_enrolment_list(build_workbook(a=participants, b=participants), "list")


@pytest.fixture
def replay(jitai):
    def run_replay(table, outcome, *options):
        table.to_csv("table.csv", index=False)
        command = ("replay", "table.csv", "--out", "out", "--models", "pooled_online")
        result = jitai(*command, "--outcome", outcome, *options)
        assert result.status == 0, result.err
        return pd.read_csv("out/predictions.csv"), result.out

    return run_replay


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("Craving >= 60", lambda table: table["craving"] >= 60),
        (
            'drank and place == "BAR"',
            lambda table: (table["drank"] == 1) & (table["place"] == "bar"),
        ),
        ('"work" in place', lambda table: table["place"] == "work"),
    ],
)
def test_replay_accepts_a_raw_file_and_a_condition(replay, condition, expected):
    table = make_replay_cohort(people=2, days=4).replace({"home": "homework,rest"})
    raw = table.drop(columns=["day", "beep"]).rename(columns={"scheduled_at": "Asked"})
    predictions, _ = replay(raw, condition, "--participant", "participant", "--time", "Asked")

    assert len(predictions) > 20
    assert predictions["observed"].tolist() == expected(table)[predictions["row"]].tolist()


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("cravng >= 4", "Did you mean 'craving'"),
        ("place > 3", "'place' holds text"),
        ('place > "bar"', "can't be used with >"),
        ('craving == "high"', "'craving' holds numbers"),
        ('place == "barr"', "Did you mean 'bar'"),
        ("craving and drank", "more than yes and no"),
        ("3 in craving", "'in' goes before"),
        ("craving > [1, 2]", "goes after 'in'"),
        ("craving = 4", "write =="),
    ],
)
def test_a_condition_that_does_not_match_the_columns_is_rejected(jitai, condition, cause):
    make_replay_cohort(people=1, days=2).to_csv("table.csv", index=False)
    assert cause in jitai("replay", "table.csv", "--outcome", condition, "--out", "out").err


def test_with_a_protocol_a_condition_counts_a_hidden_item_as_neutral(replay):
    table = make_replay_cohort(people=2, days=4).query("0 <= craving <= 100").reset_index(drop=True)
    table["units"] = (3 * table["drank"]).replace(0, None)
    Path("study.yaml").write_text(PROTOCOL)
    predictions, _ = replay(table, "units >= 2", "--protocol", "study.yaml")

    assert predictions["observed"].tolist() == table["drank"][predictions["row"]].tolist()
    assert set(predictions["observed"]) == {0, 1}


def test_dates_ids_and_free_text_are_reported_and_excluded_from_predictors(replay):
    table = make_replay_cohort(people=2, days=4)
    extended_table = table.assign(
        uploaded=table["scheduled_at"].dt.date,
        synced=table["scheduled_at"].map(pd.Timestamp.timestamp),
        number=table.index + 100,
        device_id=table.index % 3,
        thoughts=[f"thinking of {n} things" for n in table.index],
    )
    predictions, output = replay(extended_table, "drank")

    pd.testing.assert_frame_equal(predictions, replay(table, "drank")[0])
    assert output.count("and no predictor") == 5


def test_evaluate_accepts_a_raw_file_and_a_condition(jitai):
    table = make_replay_cohort(people=2, days=5).drop(columns=["day", "beep", "drank", "place"])
    table.set_axis(["Person", "Asked", "Craving"], axis=1).to_csv("raw.csv", index=False)
    command = ("evaluate", "raw.csv", *COLUMN_OPTIONS, "--out", "out", "--no-forward", "--jobs", 1)

    assert jitai(*command, "--outcome", "craving >= 50").status == 0
    assert "craving &gt;= 50" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("name", "participant_count", "prompt_count", "answered_count"),
    [
        ("mpath_basic.csv", 20, 2000, 1251),
        ("sema3.csv", 48, 1704, 1308),
        ("formr.csv", 40, 2108, 2108 - 43),
        ("openesm_ts.tsv", 33, 4389 - 5, 3563),
    ],
)
def test_real_files_convert_with_their_known_counts(
    convert, shared_directory, name, participant_count, prompt_count, answered_count
):
    text, output = convert((shared_directory / "data/exports" / name).read_bytes())
    table = pd.read_csv(io.StringIO(text))

    assert (
        f"{participant_count} participants, {prompt_count:,} prompts, {answered_count:,} answered"
        in output
    )
    assert (table["participant"].nunique(), len(table)) == (participant_count, prompt_count)
    assert table.iloc[:, 5:].notna().any(axis=1).sum() == answered_count


def test_the_real_openesm_file_matches_an_independent_conversion(convert, shared_directory):
    text, _ = convert((shared_directory / "data/exports/openesm_ts.tsv").read_bytes())
    actual = pd.read_csv(io.StringIO(text))
    # Unlike the file, that table counts a prompt at 03:30 with the day before.
    expected = (
        pd.read_csv(shared_directory / "data/esm/soyster.csv")
        .iloc[:, 1:-2]
        .drop(columns=["day", "beep"])
    )
    pd.testing.assert_frame_equal(actual[expected.columns], expected)


def test_csv_output_with_another_extension_is_rejected(jitai):
    Path("diary.csv").write_text(DIARY)
    assert (
        "Name it plain.csv"
        in jitai("convert", "diary.csv", *COLUMN_OPTIONS, "--out", "plain.xlsx").err
    )


@pytest.mark.parametrize(
    ("rows", "times"),
    [
        (
            "id,day,beep,urge\n1,1,1,4\n1,1,2,NA\n1,1,3,6\n1,3,1,2\n1,NA,NA,9\n",
            ["2001-01-01T09", "2001-01-01T15", "2001-01-01T21", "2001-01-03T09"],
        ),
        (
            "id,day,beep,date,urge\n1,1,NA,2024-05-30,4\n1,1,NA,2024-05-30,5\n1,2,NA,2024-05-31,2\n",
            ["2024-05-30T09", "2024-05-30T21", "2024-05-31T09"],
        ),
    ],
)
def test_an_openesm_file_without_times_gets_synthetic_times_and_a_note(convert, rows, times):
    text, output = convert(rows)
    table = pd.read_csv(io.StringIO(text))

    assert table["scheduled_at"].str[:13].tolist() == times
    assert list(table) == ["participant", "scheduled_at", "day", "beep", "urge"]
    assert "made up" in output
