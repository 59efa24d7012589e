"""The thresholds in force, and previews of other thresholds on past predictions."""
