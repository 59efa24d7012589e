"""The protocol sections for the consent form and the participant's personal page."""

from typing import Annotated, Literal

from pydantic import Field

from jitai.protocol.fields import MessageText, Name, ProtocolSection, Text


class ConsentForm(ProtocolSection):
    """What a participant agrees to before any prompt is sent."""

    version: Annotated[int, Field(ge=1, le=1_000_000)] = 1
    """The form's version. Increase it to ask every participant for consent again."""
    text: Annotated[tuple[Text, ...], Field(min_length=1)] = (
        "You will get texts with a link to a few questions. The study team stores your answers, "
        "and may text or call you in response to them.",
        "Nobody reads your answers as they come in. Some answers alert the study team, but this "
        "is not an emergency service.",
        "Taking part is your choice. You can pause or stop at any time, without giving a reason.",
    )
    """The form's paragraphs. The default is minimal, and no ethics board has reviewed it."""
    request: MessageText = "Before your check-ins can go on, please have a look at this: {link}"
    """Sent when consent is new or overdue. Must contain {link}, to the participant's own page."""
    after_withdrawal: Literal["keep", "erase"] = "keep"
    """What the form promises to do with the data of a participant who withdraws."""


class PersonalPage(ProtocolSection):
    """What participants see of their own data. By default, only how often they answered."""

    graphs: dict[Name, Text] = Field(default_factory=dict)
    """Numeric items and scales to draw by day, each with its heading."""
    risks: dict[Name, Text] = Field(default_factory=dict)
    """Outcomes whose latest risk is shown, each with its heading."""
