"""The outgoing heartbeat, a dead man's switch: a monitor alarms when these requests stop."""

import logging

import requests

from jitai.context.application import ApplicationContext
from jitai.operations.monitoring.health import list_health_problems

log = logging.getLogger(__name__)
# urllib3 logs request URLs, and anyone who knows the heartbeat URL can suppress the alarm.
logging.getLogger("urllib3").setLevel(logging.ERROR)

HEARTBEAT_INTERVAL_SECONDS = 30
HEARTBEAT_TIMEOUT_SECONDS = 10


def send_heartbeat(
    context: ApplicationContext, url: str, timeout_seconds: float = HEARTBEAT_TIMEOUT_SECONDS
) -> None:
    """Request `url` if the installation is healthy. A failure is logged without the URL."""
    with context.database.open_read_session() as session:
        if list_health_problems(session, context.clock()):
            return
    if error := request_heartbeat_url(url, timeout_seconds):
        log.warning("The heartbeat request failed: %s", error, extra={"action": "send_heartbeat"})


def request_heartbeat_url(url: str, timeout_seconds: float) -> str | None:
    """Return None on success, or a description of the error that does not contain `url`."""
    try:
        with requests.get(url, timeout=timeout_seconds, stream=True) as response:
            return None if response.ok else f"HTTP status {response.status_code}"
    except (OSError, ValueError) as error:
        return type(error).__name__
