"""A study's records: its participants, staff access, alerts, outbox and payments."""
