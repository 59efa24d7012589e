"""Authentication, roles, API tokens and the audit log of staff."""
