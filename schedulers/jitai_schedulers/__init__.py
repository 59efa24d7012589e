"""Prompt schedule planning, time zone handling, and the periodic job runner."""
