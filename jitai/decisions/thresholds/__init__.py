"""Versioned live thresholds, and shadow mode."""
