"""Tasks of operators and admins that span a study or the whole installation."""
