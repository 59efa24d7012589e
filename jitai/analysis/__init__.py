"""Offline analyses that run the live features, models and policy on tables or synthetic data."""
