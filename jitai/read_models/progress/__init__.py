"""Participants' compliance, timelines, dropout and need for attention."""
