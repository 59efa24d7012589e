"""Builds the response to a call's fallback URL, which Twilio requests when a webhook has failed.

The database may be the cause of the failure, so the spoken text is encrypted into the URL itself.
"""

import json
from dataclasses import asdict, dataclass
from urllib.parse import urldefrag, urlsplit

from cryptography.fernet import InvalidToken

from jitai.context.application import ApplicationContext
from jitai.delivery.channels.sender import CallTurn

# Proxies do not reliably accept longer URLs, and a long one must not get the call rejected.
MAX_URL_LENGTH = 4_000
GENERIC_NOTICE = "Sorry, this call cannot continue. In an emergency, call the emergency services."


@dataclass(frozen=True)
class RecoveryScript:
    """After a step in `prompts` fails, `notice` is spoken, and its prompt asks for the key again.

    A step whose prompt is None ends the call after `notice`.
    """

    language: str
    notice: str
    prompts: dict[str, str | None]


def build_fallback_url(context: ApplicationContext, script: RecoveryScript) -> str:
    """Return the fallback URL with `script` encrypted in its query, or without it if too long."""
    ciphertext = context.cipher.encrypt_text(json.dumps(asdict(script), ensure_ascii=False))
    base_url = context.build_url("webhooks/twilio/fallback")
    # Without padding the query needs no escaping, which could change the signed URL.
    url = f"{base_url}?script={ciphertext.decode().rstrip('=')}"
    return url if len(url) <= MAX_URL_LENGTH else base_url


def build_recovery_turn(
    context: ApplicationContext, encrypted_script: str, failed_url: str
) -> CallTurn:
    """Return the turn to play after the webhook at `failed_url` has failed.

    Only a step that follows a key press gets the script's notice, so voicemail never records it.
    """
    script = _decrypt_script(context, encrypted_script)
    step = urlsplit(failed_url).path.split("/")[-1]
    if script is None or step not in script.prompts:
        return CallTurn([GENERIC_NOTICE])
    if prompt := script.prompts[step]:
        key_url = urldefrag(failed_url).url
        return CallTurn([script.notice, prompt], script.language, key_url, [script.notice])
    return CallTurn([script.notice] * 2, script.language)


def _decrypt_script(context: ApplicationContext, encrypted_script: str) -> RecoveryScript | None:
    padded = encrypted_script + "=" * (-len(encrypted_script) % 4)
    try:
        return RecoveryScript(**json.loads(context.cipher.decrypt_text(padded.encode())))
    except InvalidToken:
        return None
