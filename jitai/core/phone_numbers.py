"""Parses and formats phone numbers, including those that a spreadsheet stored as numbers."""

import re
from contextlib import suppress
from functools import cache

import phonenumbers
from phonenumbers import NumberParseException, PhoneNumberFormat

from jitai.core.languages import ENGLISH, parse_locale


def parse_country_code(text: str) -> str:
    """Return `text` as an ISO 3166 country code. Raise ValueError if it is not one."""
    if text.upper() not in phonenumbers.SUPPORTED_REGIONS:
        raise ValueError("give a country's two letters, such as BE, GB or US")
    return text.upper()


@cache
def get_country_names() -> dict[str, str]:
    """Return English country names by country code, sorted by name."""
    names = parse_locale(ENGLISH).territories
    codes = sorted(phonenumbers.SUPPORTED_REGIONS, key=lambda code: names[code])
    return {code: names[code] for code in codes}


def parse_phone_number(raw_number: str, country: str | None = None) -> str:
    """Return `raw_number` in E.164 format. Raise ValueError if it is invalid or ambiguous.

    A number without an international prefix is parsed as a national number of `country`. The
    country is never inferred.
    """
    if re.fullmatch(r"\d[.,]\d+e\+?\d+", raw_number.strip(), re.IGNORECASE):
        raise ValueError("a spreadsheet has rounded this number; make the column text, and retype")
    text = re.sub(r"^(\d+)\.0$", r"\1", raw_number.strip())  # A spreadsheet stored it as a float.
    if is_international(text):
        number = _normalise_if_valid(re.sub(r"^\W*00", "+", text))
    elif country:
        number = _parse_national_number(text, country)
    else:
        raise ValueError("write the number with its country code, after a +, or choose a country")
    if number is None:
        raise ValueError("no such number exists in that country; check its digits")
    return number


def is_international(text: str) -> bool:
    """Return whether `text` starts with the international prefix + or 00."""
    return bool(re.match(r"\D*[+\N{FULLWIDTH PLUS SIGN}]|\W*00", text))


def format_phone_number(number: str) -> str:
    """Format an E.164 number for display, with spaces between its digit groups."""
    return phonenumbers.format_number(phonenumbers.parse(number), PhoneNumberFormat.INTERNATIONAL)


def _parse_national_number(text: str, country: str) -> str:
    """Parse a national number of `country`.

    The library restores a missing trunk prefix 0, or a missing + before the country's calling code.
    """
    digits, prefix = re.sub(r"\D", "", text), str(phonenumbers.country_code_for_region(country))
    as_international = _normalise_if_valid(f"+{digits}")
    as_national = _normalise_if_valid(f"+{prefix}{digits}")
    if (
        digits.startswith(prefix)
        and as_international
        and as_national
        and as_international != as_national
    ):
        raise ValueError("this may have lost either its + or its 0; write it with a +")
    if number := _normalise_if_valid(text, country):
        return number
    hint = "; if it is from abroad, write it with a +" if as_international else ""
    raise ValueError(f"no such number exists in {country}; check its digits{hint}")


def _normalise_if_valid(text: str, country: str | None = None) -> str | None:
    with suppress(NumberParseException):
        if phonenumbers.is_valid_number(number := phonenumbers.parse(text, country)):
            return phonenumbers.format_number(number, PhoneNumberFormat.E164)
    return None


def get_phone_country(phone: str) -> str | None:
    """Return the country code of an E.164 number, or None if it has no country."""
    return phonenumbers.region_code_for_number(phonenumbers.parse(phone))
