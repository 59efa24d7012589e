"""The revocation journal, which is kept outside the database and replayed after a restore."""
