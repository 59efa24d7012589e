"""Loads the protocol versions that an export stores next to its prompts table."""

from pathlib import Path

from jitai.protocol import Protocol, load_stored_protocol, read_protocol_text
from jitai.protocol.columns import PROTOCOL_FILE_NAME_TEMPLATE
from jitai.tables.plain import PlainTable


def load_exported_versions(path: Path, table: PlainTable, study: str) -> dict[str, Protocol]:
    """Load the versions of `study` that `table` refers to from the directory of `path`.

    The result is keyed by `protocol_version`. Versions without a file are omitted.
    """
    numbers = sorted(version for version in table.versions if version.isdecimal())
    files = {
        number: path.with_name(PROTOCOL_FILE_NAME_TEMPLATE.format(number)) for number in numbers
    }
    protocols = {
        key: load_stored_protocol(read_protocol_text(file))
        for key, file in files.items()
        if file.is_file()
    }
    return {number: protocol for number, protocol in protocols.items() if protocol.study == study}
