"""Decodes the bytes of an input file, such as a table or a protocol, to text."""

import math

from charset_normalizer import from_bytes


def decode_text(data: bytes, encodings: list[str]) -> str | None:
    """Decode `data` with one of `encodings`, or return None if it is valid in none of them.

    A byte order mark takes precedence and is removed; UTF-16 and UTF-32 require one. Otherwise
    valid UTF-8 takes precedence over a code page.
    """
    # The library ranks valid encodings by how much a sample resembles prose, which garbles short
    # tables. A one-byte sample disables that ranking; all of `data` is still validated.
    match = from_bytes(
        data,
        cp_isolation=encodings,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    return None if match is None else str(match)
