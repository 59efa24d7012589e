"""Evaluates personal and pooled models by nested cross-validation and forward-in-time replay."""
