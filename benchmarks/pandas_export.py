"""The baseline for exports: read_sql, json_normalize, write. It prints its rows and seconds."""

import json
import sqlite3
import sys
import time

import pandas as pd

QUERY = """
SELECT code, burst, day, beep, scheduled_at, sent_at, opened_at, answered_at, prompt.timezone,
       prompt.status, prompt.protocol_version, answers
FROM participant JOIN prompt ON prompt.participant_id = participant.id
LEFT JOIN response ON response.prompt_id = prompt.id
WHERE study_id = 1 AND prompt.questionnaire = 'momentary' ORDER BY code, scheduled_at
"""

if __name__ == "__main__":
    started_at = time.perf_counter()
    rows = pd.read_sql(QUERY, sqlite3.connect(sys.argv[1]))
    answers = pd.json_normalize([json.loads(text) for text in rows.pop("answers").fillna("{}")])
    table = pd.concat([rows, answers], axis="columns")
    read_at = time.perf_counter()
    table.to_parquet("baseline.parquet")
    parquet_written_at = time.perf_counter()
    table.to_csv("baseline.csv", index=False)
    # Both formats include the read.
    csv_written_at = time.perf_counter() - (parquet_written_at - read_at)
    print(
        json.dumps(
            [
                len(table),
                {"CSV": csv_written_at - started_at, "Parquet": parquet_written_at - started_at},
            ]
        )
    )
