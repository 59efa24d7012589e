"""A database URL that cannot be used is refused, and its password is never printed."""

from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from jitai.core.errors import InputError
from jitai.store import Database
from jitai.store.urls import parse_database_url
from tests.support.harness import on_postgresql


@pytest.mark.parametrize("command", [["status"], ["backup", "backup.db"], ["migrate"]])
@pytest.mark.parametrize(
    "url",
    [
        "postgresql://jitai:first@secret@/study?host={socket}",
        "postgresql://jitai:first@x/secret@/study?host={socket}",
        "postgresql://jitai:first@x:secret@/study?host={socket}",
        "postgresql://jitai:first@secret?x@/study?host={socket}",
        "postgresql://jitai:secret/study?host={socket}",
        "postgresql://jitai;secret@/study?host={socket}",
        "postgresql://jitai:secret@/study?host={socket}&port=x",
        "postgresql://jitai@/study&password=secret?host={socket}",
        "postgresql://jitai@/study?host={socket}&password=secret",
        "postgresql:///jitai:secret@/study?host={socket}",
        "postgresql+typo://jitai:secret@/study?host={socket}",
        "postgresql:/jitai:secret@database/study",
        "postgresql//jitai:secret@database/study",
        "postgersql://jitai:secret@database/study",
        "jitai:secret@database/study",
        "sqlite://jitai:first@secret@database/study",
        "host=database user=jitai password=secret",
    ],
)
def test_no_error_prints_the_password(jitai, monkeypatch, command, url):
    monkeypatch.setenv("JITAI_SECRET_KEY", "k" * 32)
    monkeypatch.setenv("JITAI_DATABASE_URL", url.format(socket="/nonexistent"))
    result = jitai(*command)

    assert result.status == 1
    assert "can't be" in result.err
    assert "secret" not in result.out + result.err
    assert not list(Path().iterdir())


@on_postgresql
def test_a_server_error_does_not_print_a_password_inside_the_username(database_url):
    with pytest.raises(InputError, match=r'role "\*\*\*" does not exist') as raised:
        Database(database_url.replace("jitai@", "jitai;secret@"))

    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("url", "expected_password"),
    [
        ("postgresql://jitai:first%40second@database:5432/study", "first@second"),
        ("postgresql://jitai@server:a/b?c#d@database/study", "a/b?c#d"),
        ("postgresql://database/study?user=jitai@server&password=a@b", None),
        ("sqlite:////home/jitai@clinic/2027-01-08T12:00.db", None),
        (r"sqlite:///C:\Users\jitai@clinic\study.db", None),
    ],
)
def test_valid_urls_with_an_at_sign_are_accepted(url, expected_password):
    assert parse_database_url(url).password == expected_password


@pytest.fixture
def add_mount(monkeypatch, tmp_path):
    """Add a directory to the mount table that psutil reports."""
    partitions = psutil.disk_partitions(all=True)
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: partitions)

    def add_partition(name, file_system):
        (directory := tmp_path / name).mkdir(exist_ok=True)
        partitions.append(SimpleNamespace(mountpoint=str(directory), fstype=file_system))
        return directory

    return add_partition


@pytest.mark.parametrize("file_system", ["nfs4", "cifs", "fuse.sshfs"])
def test_sqlite_on_a_network_file_system_is_refused(add_mount, file_system):
    add_mount("share", "autofs")
    Path("link").symlink_to(share := add_mount("share", file_system))
    for path in (share / "study.db", Path("link/study.db")):
        with pytest.raises(InputError, match=rf"network file system \({file_system}\)"):
            Database.open_sqlite(path, create=True)

    assert not list(share.iterdir())


def test_a_local_mount_inside_a_network_mount_is_accepted(add_mount):
    add_mount("share", "nfs4")
    with Database.open_sqlite(add_mount("share/disk", "ext4") / "study.db", create=True):
        assert Path("share/disk/study.db").stat().st_size


def test_a_database_on_a_network_file_system_can_be_backed_up(study, add_mount, jitai, tmp_path):
    add_mount(".", "nfs4")

    assert jitai("backup", tmp_path / "backup.db").status == 0
