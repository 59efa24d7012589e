"""Translations of jitai's built-in texts: one gettext catalogue per language, keyed in English."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from babel import Locale, UnknownLocaleError
from babel.messages.pofile import read_po

ENGLISH = "en"


@cache
def _load_catalogues() -> dict[str, dict[str, str]]:
    catalogues = {}
    for path in files(__package__).iterdir():
        if path.name.endswith(".po"):
            with path.open("rb") as file:
                texts = {
                    str(message.id): str(message.string) for message in read_po(file) if message.id
                }
            catalogues[path.name.removesuffix(".po")] = texts
    return catalogues


def get_catalogue(language: str) -> Mapping[str, str]:
    """Return the built-in translations for `language`, ignoring its region. They may be empty."""
    return _load_catalogues().get(language.partition("-")[0], {})


def get_builtin_texts() -> set[str]:
    """Return the English text of the participant pages and of a protocol's default messages."""
    return {text for texts in _load_catalogues().values() for text in texts}


def parse_locale(language: str) -> Locale:
    """Parse a language code such as nl or pt-BR. Raise ValueError if it is unknown."""
    try:
        return Locale.parse(language, sep="-")
    except UnknownLocaleError:
        raise ValueError(f"'{language}' is not a language code, such as en or nl") from None
