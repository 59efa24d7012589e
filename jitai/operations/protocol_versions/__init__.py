"""Dry-runs, previews and applies a new version of a study's protocol."""
