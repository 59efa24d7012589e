"""A backup, restore or migration that is stopped by a signal leaves no copy of the data."""

import lzma
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import RELEASED_DIRECTORY

RELEASED_BACKUP = RELEASED_DIRECTORY / "0002.db.xz"
# The command signals itself once its temporary file holds the data.
SELF_SIGNALLING_SCRIPT = """
import os, sys
from jitai.cli import main
from jitai.store import backups

copy_pages = backups._copy_pages

def copy_and_signal(source, path):
    copy_pages(source, path)
    print(path.stat().st_mode & 0o77, path.parent.stat().st_mode & 0o77, flush=True)
    os.kill(os.getpid(), int(sys.argv[1]))

backups._copy_pages = copy_and_signal
main(sys.argv[2:])
"""


def run_until_signal(signal_number, *arguments):
    command = [sys.executable, "-c", SELF_SIGNALLING_SCRIPT, str(signal_number.value), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode != 0
    assert result.stdout == "0 0\n"


def list_database_files():
    return sorted(str(path) for path in Path().rglob("*.db"))


@pytest.mark.parametrize(
    ("file_name", "arguments"),
    [
        ("jitai.db", ["backup", "new.db"]),
        ("jitai.db", ["migrate"]),
        ("old.db", ["restore", "old.db"]),
    ],
)
def test_sigterm_removes_the_temporary_file(file_name, arguments):
    Path(file_name).write_bytes(lzma.decompress(RELEASED_BACKUP.read_bytes()))
    run_until_signal(signal.SIGTERM, *arguments)

    assert list_database_files() == [file_name]
    assert not list(Path().glob(".jitai*"))


def test_the_next_backup_removes_a_temporary_file_left_by_sigkill(jitai):
    Path("jitai.db").write_bytes(lzma.decompress(RELEASED_BACKUP.read_bytes()))
    run_until_signal(signal.SIGKILL, "backup", "new.db")
    assert len(list_database_files()) == 2

    assert jitai("backup", "new.db").status == 0
    assert list_database_files() == ["jitai.db", "new.db"]
