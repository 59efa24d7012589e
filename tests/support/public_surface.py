"""Lists the names that users' programs depend on, one per line.

After a release, record them with `python -m tests.support.public_surface > FILE`.
"""

import inspect
import pkgutil
import tempfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import SimpleNamespace

import typer
from fastapi.routing import iter_route_contexts

from jitai.cli import app as cli_app
from jitai.core.settings import ApplicationSettings, TwilioSettings
from jitai.export.frames import read_study
from jitai.protocol.schema import build_protocol_schema
from jitai.store import Database
from jitai.web.app import create_app
from tests.support.harness import PROTOCOL, Harness, edit_protocol_source

DOCUMENTED_PYTHON_NAMES = (
    "jitai.export.frames:read_study",
    "jitai.prognosis.cohort:Roles",
    "jitai.prognosis.cohort:make_cohort",
    "jitai.prognosis.recipes:RECIPES",
    "jitai.prognosis.run:run_prognosis",
    "jitai.trials.points:decision_points",
    "jitai_models:LogisticElasticNetCV",
    "jitai_models:LogisticElasticNetCV.fit",
    "jitai_models:LogisticElasticNetCV.predict_proba",
    "jitai_models.explanations.forest:Forest.from_sklearn",
    "jitai_models.prognosis.explaining:explain",
    "jitai_models.prognosis.stored:Prognosis.dump",
    "jitai_models.prognosis.stored:Prognosis.load",
    "jitai_models.prognosis.stored:Prognosis.missing",
    "jitai_models.prognosis.stored:Prognosis.predict",
)
# With these sections, the test protocol produces every optional export table.
EXPORTED_PROTOCOL_EDITS = {
    "tiers__text__probability": 0.5,
    "payment": {"per_answer": 0.5, "currency": "EUR"},
    "measurements": {"steps": {}},
    "treatment_outcomes": {"remission": {"week": 8}},
    "steps": {"intensive": {"up_below": 0.3, "thresholds": {"text": 0.1}}},
}
EXPORT_LAYOUTS = ("openesm", "esmtools", "mlvar", "mrt")


def list_commands(group=None, group_name="jitai"):
    group = group or typer.main.get_command(cli_app)
    for parameter in group.params:
        yield from (f"command {group_name} {option}" for option in parameter.opts)
    for word, command in group.commands.items():
        name = f"{group_name} {word}"
        yield f"command {name}"
        if hasattr(command, "commands"):
            yield from list_commands(command, name)
            continue
        for index, parameter in enumerate(command.params):
            if parameter.param_type_name == "argument":
                yield f"command {name} argument {index}"
                continue
            for option in [*parameter.opts, *parameter.secondary_opts]:
                yield f"command {name} {option}{' (required)' * parameter.required}"


def list_schema_fields(schema, definitions, path=""):
    """Yield the dotted path of each property and enumerated value in a JSON Schema."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for value in schema.get("enum", ()):
        yield f"{path}={value}"
    for name, child in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from list_schema_fields(child, definitions, f"{path}.{name}")
    for child in [*schema.get("anyOf", ()), *schema.get("oneOf", ())]:
        yield from list_schema_fields(child, definitions, path)
    elements = [schema.get("items"), schema.get("additionalProperties")]
    for child in [*elements, *schema.get("patternProperties", {}).values()]:
        if isinstance(child, dict):
            yield from list_schema_fields(child, definitions, f"{path}[]")


def list_routes(app):
    for route in iter_route_contexts(app.routes):
        for method in route.methods or ():
            yield f"route {method} {route.path}"
            if route.path.startswith(("/api/", "/console/")):
                yield f"route {method} {route.path} audit action {route.name}"


def list_api_fields(openapi):
    definitions = openapi["components"]["schemas"]
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            prefix = f"route {method.upper()} {path}"
            yield f"{prefix} operation {operation['operationId']}"
            for parameter in operation.get("parameters", ()):
                yield f"{prefix} {parameter['in']} {parameter['name']}"
            bodies = {"request": operation.get("requestBody", {})}
            bodies |= {key: body for key, body in operation["responses"].items() if key < "300"}
            for key, body in bodies.items():
                for content in body.get("content", {}).values():
                    schema = content.get("schema", {})
                    yield from list_schema_fields(schema, definitions, f"{prefix} {key} ")


def list_api_schema_names(openapi):
    """Leave out the names that FastAPI derives from a module path to break a tie."""
    return [f"schema {name}" for name in openapi["components"]["schemas"] if "__" not in name]


def list_protocol_keys():
    schema = build_protocol_schema()
    return list_schema_fields(schema, schema["$defs"], "protocol ")


def list_export_columns(database_path):
    exports = {"jitai": read_study(database_path, tables=["all"], free_text=True)}
    exports |= {layout: read_study(database_path, layout=layout) for layout in EXPORT_LAYOUTS}
    for layout, tables in exports.items():
        for table_name, table in tables.items():
            yield from (f"export {layout} {table_name} {column}" for column in table.columns)


def list_settings():
    for settings_class in (ApplicationSettings, TwilioSettings):
        prefix = settings_class.model_config["env_prefix"]
        yield from (f"setting {prefix}{name.upper()}" for name in settings_class.model_fields)


def list_python_names():
    for name in DOCUMENTED_PYTHON_NAMES:
        member = pkgutil.resolve_name(name)
        if isinstance(member, dict):
            yield from (f"python {name}[{key}]" for key in member)
            continue
        signature = inspect.signature(member)
        for index, parameter in enumerate(signature.parameters):
            yield f"python {name} parameter {index} {parameter}"
        if is_dataclass(result_type := signature.return_annotation):
            yield from (f"python {name} returns {field.name}" for field in fields(result_type))


def list_public_surface(directory):
    """Return the sorted lines. `directory` receives a small study's database."""
    database_path = Path(directory, "surface.db")
    with Database(f"sqlite:///{database_path}", create=True, durable=False) as database:
        study = Harness(database, edit_protocol_source(PROTOCOL, **EXPORTED_PROTOCOL_EDITS))
        study.enrol_participant("p1")
        study.answer_next_prompt(craving=80)
        study.answer_next_prompt()
        # Any Twilio settings add the webhooks, in place of the on-screen phone.
        apps = [create_app(study.context), create_app(study.context, SimpleNamespace())]
    lines = {*list_commands(), *list_protocol_keys(), *list_settings(), *list_python_names()}
    lines.update(list_export_columns(database_path))
    for app in apps:
        openapi = app.openapi()
        lines.update(list_routes(app), list_api_fields(openapi), list_api_schema_names(openapi))
    return sorted(lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(*list_public_surface(temporary_directory), sep="\n")
