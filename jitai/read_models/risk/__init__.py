"""Explanations of decisions, and the status and performance of the risk models."""
