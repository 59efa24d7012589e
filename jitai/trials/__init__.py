"""Effect estimation and power analysis for micro-randomised trials."""
