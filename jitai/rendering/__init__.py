"""Renders self-contained HTML reports and their charts."""
