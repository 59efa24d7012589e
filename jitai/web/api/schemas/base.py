"""The base class of response bodies, and the body of every error."""

from pydantic import BaseModel, ConfigDict, Field


class ResponseSchema(BaseModel):
    """A response body that is read from the attributes of a workflow's result or a row.

    Its field names and `title` are public. A `validation_alias` names the internal attribute.
    """

    model_config = ConfigDict(from_attributes=True)


class ErrorResponse(BaseModel, title="Refusal"):
    """The body of every error response."""

    detail: str = Field(description="The cause of the error, with one line for each problem.")
