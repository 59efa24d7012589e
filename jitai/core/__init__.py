"""Errors, settings, encryption and input validation, which every other package may import."""
