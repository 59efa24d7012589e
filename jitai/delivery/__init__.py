"""Sends the outbox's messages, and processes the provider's callbacks and inbound messages."""
