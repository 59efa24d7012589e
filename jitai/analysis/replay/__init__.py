"""Replays a cohort's table through the features, models and policy in calendar order."""
