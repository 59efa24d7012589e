"""Creates, escalates, acknowledges and resolves alerts for staff."""
