"""Tests the translation of a protocol's texts and of the built-in texts."""

from pathlib import Path

import pytest
from babel.messages.extract import extract_from_dir

from jitai import web
from jitai.core.errors import InputError
from jitai.core.languages import get_catalogue
from jitai.protocol import ProtocolError, list_translation_notes, load_protocol, read_template
from jitai.protocol.checks.symbols import PLACEHOLDER
from jitai.protocol.translation import collect_texts
from tests.support.harness import PROTOCOL, edit_protocol_source


def find_line_number(source, text):
    return source[: source.index(text)].count("\n") + 1


def test_every_page_text_and_default_has_dutch_with_the_same_placeholders():
    extracted_messages = extract_from_dir(
        Path(web.__file__).parent, [("**.py", "python"), ("**.html", "jinja2")]
    )
    defaults = {text for text in collect_texts(load_protocol(PROTOCOL)) if text not in PROTOCOL}
    dutch = get_catalogue("nl")

    assert not ({text for _, _, text, *_ in extracted_messages} | defaults) - dutch.keys()
    for text, translation in dutch.items():
        assert set(PLACEHOLDER.findall(text)) == set(PLACEHOLDER.findall(translation))


@pytest.mark.parametrize("name", ["default", "short"])
def test_the_templates_are_fully_translated(name):
    assert load_protocol(read_template(name)).languages == ["en", "nl"]
    assert list_translation_notes(read_template(name)) == []


def test_texts_and_pages_use_the_participants_language(start_study):
    dutch = {
        "Did you drink {since}?": "<i>Dronk</i> je {since}?",
        "Take a breath.": "Adem.",
        "Send": "Klaar",
    }
    study = start_study(translations__nl=dutch)
    study.enrol_participant("p1", language="nl")
    token = study.advance_to_next_prompt()
    page = study.create_client().get(f"/p/{token}").text
    study.submit_answers(token, unsafe=True)

    for text in (
        'lang="nl"',
        "&lt;i&gt;Dronk&lt;/i&gt; je sinds je wakker",
        "Nee<",
        "Klaar<",
        "How many?",
    ):
        assert text in page
    assert [message.body.split()[0] for message in study.sent_messages] == [
        "Welkom,",
        "Tijd",
        "Bedankt",
    ]
    with pytest.raises(InputError, match="p1 uses it"):
        study.edit_protocol(translations={})
    with pytest.raises(InputError, match="has no 'fr'"):
        study.enrol_participant("p2", language="fr")


def test_check_reports_missing_and_unused_translations_with_their_lines(jitai):
    source = edit_protocol_source(PROTOCOL, translations__de={"How manny?": "Wie viele?"})
    Path("study.yaml").write_text(source)
    output = jitai("check", "study.yaml").out

    assert (
        f":{find_line_number(source, 'How many?')}: note: no de translation of 'How many?'"
        in output
    )
    assert (
        f":{find_line_number(source, 'How manny?')}: note: there is no text 'How manny?'" in output
    )
    assert "of jitai's own texts have no de translation" in output


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"translations__nl": {"Did you drink {since}?": "Dronk je {sinds}?"}}, "placeholders"),
        ({"translations__xx": {"Yes": "Ja"}}, "not a language code"),
        ({"consent__request": "Please agree."}, "must contain {link}"),
        ({"personal_page__graphs": {"note": "Notes"}}, "no numeric item or scale 'note'"),
        ({"personal_page__risks": {"bing": "Risk"}}, "did you mean 'binge'"),
    ],
)
def test_an_invalid_translation_or_page_setting_is_rejected(edit, cause):
    with pytest.raises(ProtocolError, match=cause):
        load_protocol(edit_protocol_source(PROTOCOL, **edit))


@pytest.mark.parametrize("path", ["/p/guess", "/me/guess", "/s/guess", "/p/"])
def test_an_unknown_link_is_explained_in_the_browsers_language(start_study, path):
    study = start_study(translations__nl={}, translations__de={"Need help now?": "Hilfe?"})
    for languages, expected_text in {
        "fr-BE,nl-BE;q=0.9,en;q=0.8": "Deze link is niet in gebruik",
        "de-DE": "Hilfe?",
        "fr": "when you leave the study",
    }.items():
        page = study.create_client().get(path, headers={"Accept-Language": languages})
        assert (page.status_code, expected_text in page.text) == (404, True)


def test_an_anonymous_visitor_sees_the_crisis_line_only_if_all_studies_share_it(start_study):
    study, other_study = start_study(), start_study(study="other")
    assert "0800 123" in study.create_client().get("/help").text
    other_study.edit_protocol(crisis_line="Call 113.")
    assert "tel:" not in study.create_client().get("/help").text
