"""Fills the template and protocol caches before the server accepts requests."""

from jitai.context.application import ApplicationContext
from jitai.read_models.study_protocols import load_current_protocols
from jitai.web.templating import compile_templates


def warm_up_caches(context: ApplicationContext) -> None:
    """Compile every template and parse each study's current protocol."""
    compile_templates()
    with context.database.open_read_session() as session:
        load_current_protocols(session)
