"""Converts other tools' exports to plain tables, and logs everything that is dropped or changed."""
