"""Prompts from plan to outbox: release, links, reminders, notices and recovery."""
