"""Checks of how the study's numbers are configured at Twilio."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jitai.context.application import ApplicationContext
from jitai.core.errors import InputError
from jitai.delivery.channels.twilio import TwilioSender

WEBHOOK_PATHS = {"sms": "webhooks/twilio/reply", "voice": "webhooks/twilio/call"}
FALLBACK_PATHS = {"sms": "webhooks/twilio/reply", "voice": "webhooks/twilio/fallback"}
WEBHOOK_LABELS = {"sms": "messaging", "voice": "voice"}
CONSEQUENCES = {"sms": "Replies would be lost.", "voice": "Callers would get no help."}


@dataclass(frozen=True)
class WebhookConfiguration:
    """A number's configuration for one capability, `sms` or `voice`. URLs have no fragment."""

    setting_name: str
    capability: str
    url: str
    uses_get: bool
    fallback_url: str
    fallback_uses_get: bool
    # Twilio ignores the URLs of a number that is assigned to an application or a SIP trunk.
    override_sid: str | None

    @property
    def label(self) -> str:
        return f"the {WEBHOOK_LABELS[self.capability]} webhook of {self.setting_name}"


def check_numbers(context: ApplicationContext, sender: TwilioSender) -> str:
    """Raise InputError if a number is missing, lacks a capability or has a wrong webhook."""
    webhooks = _fetch_webhooks(sender)
    if errors := [error for webhook in webhooks for error in _find_errors(context, webhook)]:
        raise InputError(" ".join(errors))
    destinations = [_get_other_destination(context, webhook) for webhook in webhooks]
    if other_destinations := " and ".join(filter(None, destinations)):
        return f"It texts and calls, and replies come here. Calls go to {other_destinations}"
    return "It texts and calls, and replies and calls come here."


def list_missing_fallbacks(context: ApplicationContext, sender: TwilioSender) -> list[str]:
    """Return an instruction for each webhook of this service that has no fallback URL."""
    return [
        f"Give {webhook.label} the fallback URL "
        f"{context.build_url(FALLBACK_PATHS[webhook.capability])}"
        for webhook in _fetch_webhooks(sender)
        if not webhook.fallback_url and not _get_other_destination(context, webhook)
    ]


def _fetch_webhooks(sender: TwilioSender) -> list[WebhookConfiguration]:
    """Participants reply to any number that they see, so every capability counts."""
    settings, webhooks = sender.settings, []
    number_by_capability = {"sms": settings.from_number, "voice": settings.caller_id}
    for number in settings.numbers:
        name = "TWILIO_FROM_NUMBER" if number == settings.from_number else "TWILIO_VOICE_NUMBER"
        if (resource := _fetch_number(sender, number)) is None:
            raise InputError(f"{name} is not a number of this account.")
        capabilities = getattr(resource, "capabilities", {"sms": True})  # Absent on a short code.
        for capability, required_number in number_by_capability.items():
            if capabilities.get(capability):
                webhooks.append(_parse_webhook(resource, name, capability))
            elif number == required_number:
                raise InputError(f"{name} can't do {capability}.")
    return webhooks


def _fetch_number(sender: TwilioSender, number: str) -> Any:
    with sender.open_client() as client:
        if number in sender.settings.callable_numbers:
            matches = client.incoming_phone_numbers.list(phone_number=number, limit=1)
        else:
            matches = client.api.v2010.account.short_codes.list(short_code=number, limit=1)
    return next(iter(matches), None)


def _parse_webhook(resource: Any, setting_name: str, capability: str) -> WebhookConfiguration:
    def get_field(name: str) -> str:
        return getattr(resource, f"{capability}_{name}", None) or ""

    trunk_sid = resource.trunk_sid if capability == "voice" else None
    return WebhookConfiguration(
        setting_name,
        capability,
        url=get_field("url").partition("#")[0],
        uses_get=get_field("method").upper() == "GET",
        fallback_url=get_field("fallback_url").partition("#")[0],
        fallback_uses_get=get_field("fallback_method").upper() == "GET",
        override_sid=get_field("application_sid") or trunk_sid,
    )


def _get_other_destination(
    context: ApplicationContext, webhook: WebhookConfiguration
) -> str | None:
    """Return where calls go if the operator routes them elsewhere, such as to a front desk."""
    if webhook.capability != "voice":
        return None
    # A new number points to Twilio's demo.
    is_external = (
        not webhook.url.startswith(context.build_url("")) and "demo.twilio.com" not in webhook.url
    )
    return webhook.override_sid or (webhook.url if is_external else None)


def _find_errors(context: ApplicationContext, webhook: WebhookConfiguration) -> Iterator[str]:
    if _get_other_destination(context, webhook):
        return
    consequence = CONSEQUENCES[webhook.capability]
    expected_url = context.build_url(WEBHOOK_PATHS[webhook.capability])
    if webhook.override_sid:
        yield f"{consequence} Application {webhook.override_sid} overrides {webhook.label}."
    if webhook.url != expected_url:
        yield f"{consequence} Set {webhook.label} to {expected_url}"
    if webhook.uses_get:
        yield f"{consequence} Change {webhook.label} from HTTP GET to HTTP POST."
    if webhook.fallback_url.startswith(context.build_url("")):
        expected_fallback = context.build_url(FALLBACK_PATHS[webhook.capability])
        if webhook.fallback_url not in (expected_url, expected_fallback):
            yield f"Give {webhook.label} the fallback URL {expected_fallback}"
        if webhook.fallback_uses_get:
            yield f"Change the fallback of {webhook.label} from HTTP GET to HTTP POST."
