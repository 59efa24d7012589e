"""The prognosis pipeline: from one row per person to a treatment-outcome model and a report."""
