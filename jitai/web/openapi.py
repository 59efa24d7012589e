"""The OpenAPI document, whose schema names do not depend on Python class names."""

import json
import re
from typing import Any

from fastapi import FastAPI

_SCHEMA_REFERENCE = re.compile(r'(?<="#/components/schemas/)[^"]+')


class TitledSchemaApp(FastAPI):
    """An application that names each OpenAPI schema by its explicit `title`.

    Generated clients use these names, and FastAPI would derive them from the classes.
    """

    def openapi(self) -> dict[str, Any]:
        """Return the OpenAPI document, with each schema and reference named by its title."""
        document = super().openapi()
        schemas = document["components"]["schemas"]
        text = _SCHEMA_REFERENCE.sub(lambda name: schemas[name[0]]["title"], json.dumps(document))
        titled_document: dict[str, Any] = json.loads(text)
        components = titled_document["components"]
        components["schemas"] = {
            schema["title"]: schema for schema in components["schemas"].values()
        }
        return titled_document
