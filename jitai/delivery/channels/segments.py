"""Counts a text's SMS segments, which determine its price and its share of the rate limit."""

GSM_BASIC = frozenset(
    "@£$¥èéùìòÇ\nØø\rÅåΔ_ΦΓΛΩΠΨΣΘΞÆæßÉ !\"#¤%&'()*+,-./0123456789:;<=>?"
    "¡ABCDEFGHIJKLMNOPQRSTUVWXYZÄÖÑÜ§¿abcdefghijklmnopqrstuvwxyzäöñüà"
)
GSM_EXTENDED = frozenset("\f^{}\\[~]|€")


def find_non_gsm_characters(text: str) -> str:
    """Return the characters that force UCS-2 encoding, which fits 70 per segment instead of 160."""
    return "".join(sorted(set(text) - GSM_BASIC - GSM_EXTENDED))


def count_segments(text: str) -> int:
    """Return the number of SMS segments that `text` is split into."""
    if find_non_gsm_characters(text):
        sizes = [1 + (ord(character) > 0xFFFF) for character in text]
        single_capacity, multipart_capacity = 70, 67
    else:
        sizes = [1 + (character in GSM_EXTENDED) for character in text]
        single_capacity, multipart_capacity = 160, 153
    if sum(sizes) <= single_capacity:
        return 1
    segment_count, used_units = 1, 0
    for size in sizes:  # A character of two units is never split between segments.
        if used_units + size > multipart_capacity:
            segment_count, used_units = segment_count + 1, 0
        used_units += size
    return segment_count
