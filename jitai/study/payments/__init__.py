"""Participant compensation: earnings, balances and payouts."""
