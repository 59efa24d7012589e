"""Generates the CLI and API references. Run it as `python -m tests.support.references`."""

import re
from collections import Counter, defaultdict

import typer
from fastapi import FastAPI

from jitai.cli import app
from jitai.web import api
from tests.support import permission_matrix
from tests.support.paths import REPOSITORY_ROOT

DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
GENERATED_MARKER = "<!-- From here on, `python -m tests.support.references` writes this page. -->\n"
MIN_SHARED_OPTION_USES = 4  # An option that this many commands have is described once.


def iter_commands(group=None, name="jitai"):
    """Yield (full name, command) for each runnable command."""
    group = group or typer.main.get_command(app)
    for word, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from iter_commands(command, f"{name} {word}")
        else:
            yield f"{name} {word}", command


def generate_cli_reference():
    options = {name: _list_option_rows(command) for name, command in iter_commands()}
    uses = Counter(row for rows in options.values() for row in rows)
    shared = [row for row, count in uses.items() if count >= MIN_SHARED_OPTION_USES]
    yield "## Shared options"
    yield _format_table(["Option", "Meaning"], shared)
    yield "## Commands"
    for name, command in iter_commands():
        yield f"### {name}"
        shared_options = [row[0].strip("`").split()[0] for row in options[name] if row in shared]
        accepted_text = ", ".join(
            f"`{word}`" for word in [*_iter_argument_names(command), *shared_options]
        )
        yield " ".join(command.help.split()) + (f" Takes {accepted_text}." if accepted_text else "")
        if specific_rows := [row for row in options[name] if row not in shared]:
            yield _format_table(["Option", "Meaning"], specific_rows)


def generate_api_reference():
    api_app, by_tag = FastAPI(), defaultdict(list)
    api_app.include_router(api.router)
    for path, methods in api_app.openapi()["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path.removeprefix(api.router.prefix)}"
            query = [
                parameter["name"]
                for parameter in operation.get("parameters", [])
                if parameter["in"] == "query"
            ]
            summary = operation["description"]
            if query:
                summary += f" Query: {', '.join(f'`{name}`' for name in query)}."
            roles = permission_matrix.API_ROUTES[route]
            role_names = (
                "staff" if roles == permission_matrix.STAFF_ROLES else ", ".join(sorted(roles))
            )
            by_tag[operation["tags"][0]].append((f"`{route}`", role_names, summary))
    yield "## Routes"
    for tag, rows in by_tag.items():
        yield _format_table([tag.capitalize(), "Who", "Does"], rows)


def render_page(page):
    """Return the text of `page` with everything after GENERATED_MARKER regenerated."""
    preamble = (DOCS_DIRECTORY / page).read_text(encoding="utf-8").partition(GENERATED_MARKER)[0]
    return (
        preamble + GENERATED_MARKER + "".join(f"\n{block}\n" for block in PAGE_GENERATORS[page]())
    )


def _iter_argument_names(command):
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            yield parameter.name.upper() if parameter.required else f"[{parameter.name.upper()}]"


def _list_option_rows(command):
    context = typer.Context(command)
    records = [
        parameter.get_help_record(context)
        for parameter in command.params
        if parameter.opts[0][0] == "-"
    ]
    return [
        (f"`{_simplify_option_name(name)}`", meaning) for name, meaning in filter(None, records)
    ]


def _simplify_option_name(name):
    return re.sub(r"<list\[(.*)\]>", r"<\1>…", name).replace(" range>", ">")


def _format_table(header, rows):
    def format_row(cells):
        return (
            "| " + " | ".join(" ".join(cell.replace("|", r"\|").split()) for cell in cells) + " |"
        )

    return "\n".join([format_row(header), "|---" * len(header) + "|", *map(format_row, rows)])


PAGE_GENERATORS = {"cli.md": generate_cli_reference, "api.md": generate_api_reference}

if __name__ == "__main__":
    for page in PAGE_GENERATORS:
        (DOCS_DIRECTORY / page).write_text(render_page(page), encoding="utf-8")
