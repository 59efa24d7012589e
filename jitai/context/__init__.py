"""The dependencies that workflows receive, and the runner for work in a subprocess."""
