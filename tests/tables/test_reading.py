"""Tests the table reader, the cell parsers, plain tables and enrolment lists."""

import io
from datetime import UTC, date, datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jitai.core.errors import InputError
from jitai.tables import workbook
from jitai.tables.cells import parse_dates, parse_datetimes, parse_numbers
from jitai.tables.enrolment import read_enrolment_list
from jitai.tables.plain import REQUIRED_COLUMNS, parse_plain_table
from jitai.tables.reader import MAX_BYTES, normalise_column_name, read_table
from tests.support.plain_tables import read_plain_table

CLEAN_CSV = "code,place\n007,café\n012,\n"
HEADER = "participant,scheduled_at,day,beep"
NAN = float("nan")


def build_column(*texts):
    return pd.Series(texts, index=range(2, len(texts) + 2), name="x", dtype=str)


def build_table(extra_columns, *rows, day_first=None):
    data = "\n".join([f"{HEADER},{extra_columns}", *rows]).encode()
    return parse_plain_table(read_table(data, "t.csv", REQUIRED_COLUMNS), "t.csv", day_first)


def build_daily_table(extra_columns, *answers):
    rows = (f"a,2025-03-{day:02} 09:00,{day},1,{cells}" for day, cells in enumerate(answers, 1))
    return build_table(extra_columns, *rows)


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN_CSV.replace(",", separator).encode() for separator in ",;\t|"),
        *(CLEAN_CSV.encode(encoding) for encoding in ["utf-8-sig", "utf-16", "cp1252"]),
        *(CLEAN_CSV.replace("\n", ending).encode() for ending in ["\r\n", "\r"]),
        "sep=;\ncode;place\n007;café\n012;\n".encode(),
        "Cohort, spring, second wave\n\nCODE;Place\n007;café\n;\n012;\n".encode(),
        ",code,,place,\n,007,, café ,\n,012,,,\n".encode(),
        "code,place\n007,café,\n012,,\n".encode(),
        '"","code","place"\n"1","007","café"\n"2","012",""\n'.encode(),
    ],
)
def test_each_separator_encoding_and_layout_gives_the_same_cells(data):
    cells = read_table(data, "t.csv", ["code"])
    assert cells.to_dict("list") == {"code": ["007", "012"], "place": ["café", ""]}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("text", ["€5x", "ÉÉ", "Ñandú’s"])
def test_short_files_keep_their_accents(text, encoding):
    data = f"code,place\n1,{text}\n".encode(encoding)
    assert read_table(data, "t.csv", ["code"])["place"].tolist() == [text]


def test_rows_are_indexed_by_their_line_in_the_file():
    data = b'Title\ncode,note\n1,"two\nlines"\n\n2,x\n'
    assert read_table(data, "t.csv", ["code"]).index.tolist() == [3, 6]


@pytest.mark.parametrize("text", ["Scheduled at", "ScheduledAt", " SCHEDULED-AT ", "scheduled.at"])
def test_column_names_become_snake_case(text):
    assert normalise_column_name(text) == "scheduled_at"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "the file is empty"),
        (b"code,place\n", "no rows"),
        (b"PK\x03\x04rest", "Excel"),
        (b"code\x00\x01\x02", "binary"),
        (b"cdoe,place\n1,a\n", "line 1: the column 'code' is missing. Did you mean 'cdoe'"),
        (b"code,Place,place\n1,a,b\n", "line 1: 2 columns are read as 'place'"),
        (b"code,place\n1,a\n2\n", "line 3: the header has 2 cells and this row has 1"),
        (b"code,place\n1,a,b\n", "line 2: the header has 2 cells and this row has 3"),
        (b"code,hours,place\n1,7,a\n2,7,5,\n3,8,b\n", "line 3: the header has 3 cells"),
        (b"code,,place\n1,b,a\n", "line 2: 'b' is in a column that has no name"),
        (b'code,place\n1,"a\n2,b\n', "line 2: a quoted cell"),
    ],
)
def test_a_malformed_file_is_rejected_with_its_cause(data, cause):
    with pytest.raises(InputError, match=f"^t.csv: .*{cause}"):
        read_table(data, "t.csv", ["code"])


def test_an_oversized_file_error_states_the_limit():
    with pytest.raises(InputError, match="limit of 200 MB"):
        read_table(bytes(MAX_BYTES + 1), "t.csv", [])


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1.5", "-2", "−3", "1e3", "", "NA", "NaN"], [1.5, -2, -3, 1000, NAN, NAN, NAN]),
        (["1,250", "0,5", "1.200,5"], [1.25, 0.5, 1200.5]),
        (["1,250", "2.5", "1 200"], [1250, 2.5, 1200]),
        (["1.250", "3"], [1.25, 3]),
        (["Yes", "no", "TRUE", "false"], [1, 0, 1, 0]),
    ],
)
def test_numbers_are_parsed_in_common_formats(texts, expected):
    np.testing.assert_array_equal(parse_numbers(build_column(*texts)), expected)


@pytest.mark.parametrize("texts", [("1", "inf"), ("1", "1e999"), ("1", "1,250"), ("0.5", "0,5")])
def test_infinite_and_ambiguous_numbers_are_rejected(texts):
    with pytest.raises(InputError, match=f"line 3, column x: '{texts[1]}'"):
        parse_numbers(build_column(*texts))


def test_a_point_is_ambiguous_if_other_columns_have_decimal_commas():
    with pytest.raises(InputError, match=r"column steps: '1\.200' could have"):
        build_daily_table("sleep,steps", '"7,5",1.200')


@pytest.mark.parametrize(
    "text",
    [
        "2025-03-27T14:30:00",
        "2025-03-27T14:30:00.000Z",
        "2025/3/27 14:30",
        "27.03.2025 14.30",
        "27/03/25, 14:30",
        "3/27/2025 2:30 PM",
        "27-Mar-25 14:30",
        "Thursday, March 27, 2025 at 2:30 p.m.",
    ],
)
def test_times_are_parsed_in_common_formats(text):
    assert parse_datetimes(build_column(text, ""), None) == [
        datetime(2025, 3, 27, 14, 30, tzinfo=UTC),
        None,
    ]


def test_twelve_am_is_midnight_and_twelve_pm_is_noon():
    actual = parse_datetimes(build_column("2025-03-27 12:05 am", "2025-03-27 12:05 pm"), None)
    assert [timestamp.hour for timestamp in actual] == [0, 12]


def test_each_time_keeps_its_utc_offset_and_local_hour():
    texts = ["2025-03-29T09:00+01:00", "2025-03-30 09:00 CEST", "2025-03-31 09:00 -0330"]
    actual = [
        (timestamp.hour, timestamp.utcoffset())
        for timestamp in parse_datetimes(build_column(*texts), None)
    ]
    assert actual == [(9, timedelta(hours=hours)) for hours in [1, 2, -3.5]]


@pytest.mark.parametrize(
    "text",
    ["14:30", "March 2025", "45743", "2025-02-30", "2025-03-27 25:00", "2025-03-27 09:00 IST"],
)
def test_an_incomplete_or_impossible_time_is_rejected(text):
    with pytest.raises(InputError, match=f"line 2, column x: '{text}'"):
        parse_datetimes(build_column(text), None)


@pytest.mark.parametrize("text", ["01/02/2025", "25-03-27"])
def test_an_ambiguous_date_names_the_options(text):
    with pytest.raises(InputError, match=f"line 3.*'{text}'.*--day-first or --month-first"):
        parse_dates(build_column("2025-01-01", text), None)


def test_day_first_is_taken_from_the_option_or_inferred_from_another_row():
    assert parse_dates(build_column("01/02/2025"), True) == [date(2025, 2, 1)]
    assert parse_dates(build_column("01/02/2025"), False) == [date(2025, 1, 2)]
    assert parse_dates(build_column("01/02/2025", "13/02/2025"), None)[0] == date(2025, 2, 1)
    assert parse_dates(build_column("01/02/2025", "01/13/2025"), None)[0] == date(2025, 1, 2)


def test_day_and_month_are_never_swapped_to_make_a_date_fit():
    with pytest.raises(InputError, match=r"line 3.*when the day comes first"):
        parse_dates(build_column("13/02/2025", "02/14/2025"), None)


def test_prompts_are_sorted_with_their_items_and_keep_their_row_and_line_numbers():
    actual = build_table(
        "mood", "b,2025-03-01 09:00,1,1,7", "", "a,2025-03-01 12:00,1,2,8", "a,2025-03-01 9:00,1,1,"
    )
    positions = [(prompt.row, prompt.line, prompt.answered) for prompt in actual.prompts]
    assert positions == [(3, 5, False), (2, 4, True), (1, 2, True)]
    pd.testing.assert_frame_equal(actual.items, pd.DataFrame({"mood": [NAN, 8, 7]}))


def test_a_window_across_midnight_stays_one_study_day():
    rows = ["a,2025-03-01 22:00,1,1,0", "a,2025-03-02 01:00,1,2,0", "a,2025-03-09 22:00,1,1,0"]
    actual = build_table("mood", *rows, "b,2025-03-10 01:00,1,1,0", "b,2025-03-11 00:30,2,1,0")
    assert [prompt.date.day for prompt in actual.prompts] == [1, 1, 9, 10, 11]


def test_optional_columns_describe_the_prompt_and_are_not_items():
    actual = build_daily_table(
        "answered_at,burst,support,status,mood",
        "2025-03-01 09:20,2,Call,late,5",
        ",,yes,answered,",
        ",,0,,5",
    )
    assert [
        (prompt.answered_at.minute, prompt.burst, prompt.support, prompt.answered)
        for prompt in actual.prompts
    ] == [
        (20, 2, "call", False),
        (0, 1, "text", True),
        (0, 1, "none", True),
    ]
    assert actual.items.columns.tolist() == ["mood"]


def test_categories_and_multiple_choices_stay_text():
    actual = build_daily_table(
        "company,codes,sure", '"friends,family","1,3,4",yes', "NA,2,no", "none,1,maybe"
    )
    assert actual.items.to_dict("list") == {
        "company": ["friends,family", "", "none"],
        "codes": ["1,3,4", "2", "1"],
        "sure": ["yes", "no", "maybe"],
    }


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (",2025-03-02 09:00,2,1,,,5", "line 3, column participant"),
        ("a,,2,1,,,5", "line 3: scheduled_at is empty"),
        ("a,2025-03-01 09:00,1,2,,,5", "lines 2 and 3 are both for a"),
        ("a,2025-03-02 09:00,2,1,2025-03-02 08:59,,5", "line 3: answered_at .* is before"),
        ("a,2025-03-02 09:00+01:00,2,1,,,5", "line 2: .* has no UTC offset"),
        ("a,2025-03-02 09:00,2.5,1,,,5", "line 3, column day: '2.5' must be a whole number"),
        ("a,2025-03-02 09:00,2,,,,5", "line 3, column beep: the empty cell"),
        ("a,2025-03-02 09:00,2,1,,visit,5", "line 3, column support: 'visit'"),
        ("a,2025-03-02 09:00,2,1,,,high", "line 3, column mood: 'high'"),
    ],
)
def test_an_invalid_row_is_rejected_with_its_line(row, cause):
    with pytest.raises(InputError, match=f"^t.csv: {cause}"):
        build_table("answered_at,support,mood", "a,2025-03-01 09:00,1,1,,,5", row)


def test_an_outcome_is_found_under_any_spelling_of_its_name():
    actual = build_daily_table("binge_drank", "yes", "", "0")
    np.testing.assert_array_equal(actual.get_outcome_values("Binge drank"), [1, NAN, 0])
    with pytest.raises(InputError, match="Did you mean 'binge_drank'"):
        actual.get_outcome_values("binge_drink")


@pytest.mark.parametrize("value", ["2", "maybe"])
def test_a_non_binary_outcome_is_rejected(value):
    with pytest.raises(InputError, match=f"^t.csv: line 4, column drank: .*{value}"):
        build_daily_table("drank", "yes", "no", value).get_outcome_values("drank")


def test_a_missing_file_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: the file can't be read"):
        read_plain_table(tmp_path / "absent.csv")


@pytest.mark.parametrize("name", ["soyster", "vanbaal", "jang"])
def test_real_cohorts_read_as_pandas_reads_them(shared_directory, name):
    path = shared_directory / "data" / "esm" / f"{name}.csv"
    expected = pd.read_csv(path).drop(columns=list(REQUIRED_COLUMNS)).astype(float)
    pd.testing.assert_frame_equal(read_plain_table(path).items, expected)


def test_an_enrolment_list_returns_non_empty_cells_by_line():
    data = (
        b"Participant;Phone number;Time zone;Group;Start date\n"
        b"007;+12025550101;America/New_York;eating;03/04/2025\n\n"
        b"012;+12025550102;UTC;;\n"
    )
    assert read_enrolment_list(data, "list.csv", day_first=True) == {
        2: {
            "code": "007",
            "phone": "+12025550101",
            "timezone": "America/New_York",
            "groups": "eating",
            "start": "2025-04-03",
        },
        4: {"code": "012", "phone": "+12025550102", "timezone": "UTC"},
    }


def test_a_misspelt_enrolment_column_is_rejected():
    with pytest.raises(InputError, match=r"^list\.csv: .*'windw' is unknown.*mean 'window'"):
        read_enrolment_list(b"code,phone,timezone,windw\n1,2,UTC,\n", "list.csv")


def build_workbook(**cells):
    book = openpyxl.Workbook()
    for address, value in cells.items():
        book.active[address] = value
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_a_workbook_with_too_many_empty_cells_is_rejected():
    with pytest.raises(InputError, match="row 1,000,000 and column 28, with over 5,000,000"):
        read_table(build_workbook(A1="code", AB1000000="x"), "far.xlsx", ["code"])


def test_a_workbook_over_the_unpacked_size_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1_000)
    with pytest.raises(InputError, match="unpacks to over"):
        read_table(build_workbook(A1="code", A2="p1"), "large.xlsx", ["code"])


def test_a_formula_error_is_not_read_as_an_empty_cell():
    cells = read_table(build_workbook(A1="weight", A2="#DIV/0!", A3=70), "failed.xlsx", ["weight"])

    assert cells["weight"].tolist() == ["#DIV/0!", "70"]
