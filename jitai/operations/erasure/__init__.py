"""Erases a participant, after a review of open alerts and unpaid money."""
