"""Detects unquoted text that YAML unintentionally truncates at `#` or splits at a comma."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from jitai.protocol.document import DocumentNode
from jitai.protocol.translation import PARTICIPANT_TEXT_PATHS

TEXT_PATHS = (*PARTICIPANT_TEXT_PATHS, "items.*.short", "translations.*.*")
_COMMENT = re.compile(r"(?P<gap>[ \t]+)#(?P<text>.*)")
_SENTENCE_END = re.compile(r"[.!?…。！？][\"'’”)]*$")  # noqa: RUF001
# Around these words, `#` is a telephone key or stands for "number".
_WORDS_BEFORE_HASH = re.compile(
    r"(\b(press|dial|enter|ext|extension|option|room|then|the|a|your|and|or|by|with"
    r"|druk op|toets|kies)\.?|[,:])$",
    re.IGNORECASE,
)
_WORDS_AFTER_HASH = re.compile(r" (\d|(of|key|when|after)\b)")


def check_ambiguous_text(root: DocumentNode) -> None:
    """Report each unquoted text that YAML has probably truncated or split."""
    for path in TEXT_PATHS:
        keys = path.split(".")
        for node in _find_nodes(root, keys):
            _check_comment(node)
        if keys[-1] == "*":
            for parent in _find_nodes(root, keys[:-1]):
                _check_commas(parent)


def _find_nodes(node: DocumentNode, keys: Sequence[str]) -> Iterator[DocumentNode]:
    if not keys:
        yield node
        return
    children = [child for key, child in node.entries.items() if keys[0] in ("*", key)]
    for child in [*children, *(node.members if keys[0] == "*" else [])]:
        yield from _find_nodes(child, keys[1:])


def _check_comment(node: DocumentNode) -> None:
    comment = _COMMENT.match(node.line_remainder) if node.is_unquoted else None
    text = node.raw or ""
    if comment and _continues_text(text, comment["gap"], comment["text"].rstrip()):
        node.report_problem(
            f"'{(text + comment[0]).strip()}' is ambiguous, because YAML drops everything from"
            " '#' on; put the whole text in quotes, or for a comment, put two spaces before '#'"
            " and one after it"
        )


def _continues_text(text: str, gap: str, comment: str) -> bool:
    """Return whether `comment`, which follows `text`, `gap` and `#`, reads as part of `text`."""
    if gap != " ":
        return comment[:1].isdigit()
    if not comment.startswith(" "):
        return True
    is_unfinished = not _SENTENCE_END.search(text)
    return bool(
        _WORDS_BEFORE_HASH.search(text) or (is_unfinished and _WORDS_AFTER_HASH.match(comment))
    )


def _check_commas(node: DocumentNode) -> None:
    if not node.is_flow_sequence:
        return
    for first, second in pairwise(node.members):
        if not (first.is_unquoted and second.is_unquoted and first.raw and second.raw):
            continue
        if _is_split_text(first, second):
            first.report_problem(
                f"'{first.raw}, {second.raw}' is ambiguous, because YAML makes two texts of it"
                " at the comma; put each text in quotes, or on its own line after '- '"
            )
            return


def _is_split_text(first: DocumentNode, second: DocumentNode) -> bool:
    before: str = first.raw
    after: str = second.raw
    if before[0].isupper() and after[0].islower():
        return True
    if _SENTENCE_END.search(before):
        return False
    is_number = before[-1].isdigit() and re.match(r",\d", first.line_remainder)
    continues_sentence = re.match(r"I\b", after) or (after[0].islower() and " " in after)
    return bool(is_number or continues_sentence or _SENTENCE_END.search(after))
