"""Generates the JSON Schema with which editors autocomplete and validate a protocol."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from jitai.protocol.items import CHOICE_TYPES, COMMON_KEYS, KEYS_BY_ITEM_TYPE
from jitai.protocol.study import Protocol


class _EditorSchemaGenerator(GenerateJsonSchema):
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Omit defaults, which editors would insert in Pydantic's format: PT4H for 240 minutes."""
        return self.generate_inner(schema["schema"])

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        """Reject a key that doesn't match its pattern, which JSON Schema ignores by default."""
        return {"additionalProperties": False, **super().dict_schema(schema)}


def build_protocol_schema() -> dict[str, Any]:
    """Build the protocol's JSON Schema, including the keys that each item type allows."""
    schema = Protocol.model_json_schema(schema_generator=_EditorSchemaGenerator)
    schema["$defs"]["Item"]["allOf"] = [
        _build_item_type_schema(item_type) for item_type in KEYS_BY_ITEM_TYPE
    ]
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema}


def _build_item_type_schema(item_type: str) -> dict[str, Any]:
    return {
        "if": {"properties": {"type": {"const": item_type}}, "required": ["type"]},
        "then": {
            "propertyNames": {"enum": [*COMMON_KEYS, *KEYS_BY_ITEM_TYPE[item_type]]},
            "required": ["options"] if item_type in CHOICE_TYPES else [],
        },
    }
