"""Renders a turn of a call as TwiML. The SDK escapes all text."""

from babel.core import Locale, get_global, parse_locale
from twilio.twiml.voice_response import VoiceResponse

from jitai.delivery.channels.sender import CallTurn

KEYPRESS_TIMEOUT_SECONDS = 8
RING_TIMEOUT_SECONDS = 30
# Also retry on timeouts and 5xx responses. By default, Twilio retries only a failed connection.
CALLBACK_RETRY_FRAGMENT = "#rc=3&rp=ct,rt,5xx"


def render_twiml(turn: CallTurn) -> str:
    """Return the TwiML document for `turn`."""
    response, language = VoiceResponse(), _get_voice_locale(turn.language)
    parent_element = response
    if turn.key_url:
        # An empty `finish_on_key` makes # count as a key press like any other.
        parent_element = response.gather(
            action=turn.key_url + CALLBACK_RETRY_FRAGMENT,
            num_digits=1,
            finish_on_key="",
            timeout=KEYPRESS_TIMEOUT_SECONDS,
        )
    for line in turn.lines:
        parent_element.say(line, language=language)
    for line in turn.no_input_lines:
        response.say(line, language=language)
    if transfer := turn.transfer:
        dial = response.dial(
            action=transfer.completion_url + CALLBACK_RETRY_FRAGMENT, timeout=RING_TIMEOUT_SECONDS
        )
        dial.number(transfer.to, url=transfer.screen_url + CALLBACK_RETRY_FRAGMENT)
    elif turn.hang_up:
        response.hangup()
    return str(response)


def _get_voice_locale(language: str) -> str:
    """Add the region that Twilio requires to `language`, so that nl becomes nl-NL."""
    locale = Locale.parse(language, sep="-")
    likely_locale = get_global("likely_subtags").get(locale.language, locale.language)
    return f"{locale.language}-{locale.territory or parse_locale(likely_locale)[1]}"
