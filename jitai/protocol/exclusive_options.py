"""Recognises the options of a multiple choice that can't be combined with another option."""

import re
from collections.abc import Mapping

# English and Dutch. It must match the whole name or label: "None of my friends" is not exclusive.
_EXCLUSIVE_PHRASE = re.compile(
    r"(none|neither)( of (these|those|them|the above)( \w+)?)?"
    r"|no|nothing|nobody|no ?one|not applicable|(i )?(don'?t|do not) know"
    r"|(i )?(prefer not to|(would )?rather not) (say|answer)"
    r"|geen( van (deze|beide|allen?|(de )?bovenstaande)( \w+)?)?"
    r"|nee|niets|niemand|niet van toepassing|weet ik niet|zeg ik liever niet"
)


def infer_exclusive_options(options: Mapping[object, object]) -> list[object]:
    """Return the keys of `options` whose name or label is a phrase such as "None of these"."""
    return [name for name, label in options.items() if _is_exclusive(name) or _is_exclusive(label)]


def _is_exclusive(text: object) -> bool:
    phrase = re.sub("[_-]", " ", str(text)).replace("’", "'").lower().strip(" .")
    return bool(_EXCLUSIVE_PHRASE.fullmatch(phrase))
