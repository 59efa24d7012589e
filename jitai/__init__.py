"""Just-in-time adaptive interventions on experience sampling."""
