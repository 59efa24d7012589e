"""Validates and stores responses, and applies the safety rules."""
