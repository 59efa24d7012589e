"""Tests that decoding depends on validity and byte order marks, not on the text's content."""

import pytest

from jitai.core.text_decoding import decode_text

ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["", "é", "€5x", "1,ÉÉ", "\x01ü", "charset=cp1252,é", "a" * 9999 + "é"], ids=len
)
def test_text_round_trips_in_each_encoding(text, encoding):
    assert decode_text(text.encode(encoding), ENCODINGS) == text


def test_data_that_is_invalid_in_every_encoding_returns_none():
    assert decode_text("café".encode("cp1252"), ["utf_8", "utf_16"]) is None
