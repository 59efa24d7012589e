"""Stepped care: a prognosis from a study's first weeks, and the care step that it recommends."""
