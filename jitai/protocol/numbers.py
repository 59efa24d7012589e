"""Parses a numeric answer with either decimal separator. `numbers.js` applies the same rules."""

import re

from jitai.protocol.items import Item

INVALID_NUMBER = "Give a number, such as 2 or 2.5."
AMBIGUOUS_NUMBER = (
    "This number can be read in two ways. Write it without a thousands separator,"
    " such as 1500 or 1.5."
)

_DECIMAL = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([., ][0-9]{3})+([.,][0-9]*)?")


def parse_number(item: Item, text: str) -> float:
    """Parse `text` as an answer to `item`.

    Raise ValueError if it is not a number, or may contain a thousands separator.
    """
    text = text.strip()
    is_decimal = _DECIMAL.fullmatch(text)
    if _GROUPED.fullmatch(text) and not (is_decimal and item.expects_three_decimals):
        raise ValueError(AMBIGUOUS_NUMBER)
    if not is_decimal:
        raise ValueError(INVALID_NUMBER)
    return float(text.replace(",", "."))
