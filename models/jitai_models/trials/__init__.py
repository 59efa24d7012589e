"""Estimators of the causal excursion effect in a micro-randomised trial, and their power."""
