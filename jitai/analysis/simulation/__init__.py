"""Runs synthetic participants through the real workflows on a virtual clock."""
