"""Loads the installation's health problems for the notice in `console/health.html`."""

from sqlmodel import Session

from jitai.context.application import ApplicationContext
from jitai.operations.monitoring.health import list_health_problems


def load_health_problems(context: ApplicationContext, session: Session) -> list[str] | None:
    """List the health problems, or return None for a simulation, whose clock jumps."""
    return None if context.simulated else list_health_problems(session, context.clock())
