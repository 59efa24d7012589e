"""Imports another study's history, so that a study's models start trained."""
