"""Adapters for message providers. They do not query the database."""
