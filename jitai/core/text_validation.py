"""Validates free text entered by staff."""

import re

from jitai.core.errors import InputError

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff]")


def validate_text(raw_text: str, field_label: str, max_length: int) -> str:
    """Return `raw_text` stripped and with normalised line endings.

    Raise InputError, naming `field_label`, if it is empty, exceeds `max_length` characters or
    contains a control character.
    """
    text = raw_text.replace("\r\n", "\n").strip()
    if not text:
        raise InputError(f"The {field_label} is empty.")
    if len(text) > max_length:
        raise InputError(
            f"The {field_label} has {len(text):,} characters. The maximum is {max_length:,}."
        )
    if _UNPRINTABLE.search(text):
        raise InputError(f"The {field_label} holds a character that can't be shown.")
    return text
