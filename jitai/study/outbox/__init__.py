"""The transactional outbox: enqueues, cancels and queries messages."""
