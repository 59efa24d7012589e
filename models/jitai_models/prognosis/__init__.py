"""Prognostic models, which predict a distal treatment outcome from one row per person."""
