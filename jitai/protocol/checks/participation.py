"""Validation rules for the consent form and the personal page."""

from jitai.protocol.checks.symbols import SymbolTable, check_placeholders
from jitai.protocol.document import DocumentNode


def check_participation(root: DocumentNode, symbols: SymbolTable) -> None:
    """Check the consent request's link, and the names that the personal page refers to."""
    request = root["consent"]["request"]
    check_placeholders(request, "{link}")
    if request.value and "{link}" not in request.value:
        request.report_problem("must contain {link}, where the participant's link goes")
    numeric_names = [
        name for name, variable in symbols.variables.items() if variable.kind == "number"
    ]
    for name, graph in root["personal_page"]["graphs"].entries.items():
        if name not in numeric_names:
            graph.report_unknown_name("numeric item or scale", name, numeric_names)
    for name, risk in root["personal_page"]["risks"].entries.items():
        if name not in root["outcomes"].entries:
            risk.report_unknown_name("outcome", name, root["outcomes"].entries)
