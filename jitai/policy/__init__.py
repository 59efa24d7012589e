"""Selects at most one intervention from risks, thresholds and availability, without I/O."""
