"""Output files with participant data, which only their owner may read."""

from contextlib import suppress
from pathlib import Path

PRIVATE_FILE_MODE, PRIVATE_DIRECTORY_MODE = 0o600, 0o700


def write_private_file(path: Path, content: str | bytes) -> None:
    """Restrict `path`, which may exist, before writing `content`. Text is encoded as UTF-8."""
    if not path.exists():
        path.touch(PRIVATE_FILE_MODE)
    elif path.is_file():  # Not a device such as /dev/stdout.
        restrict_to_owner(path)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def restrict_to_owner(path: Path) -> None:
    """Make `path` readable and writable by its owner only, where the file system allows it."""
    with suppress(PermissionError):  # FAT and some network file systems have no file modes.
        path.chmod(PRIVATE_FILE_MODE)
