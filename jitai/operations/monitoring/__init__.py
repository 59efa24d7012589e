"""Health checks, metrics, the outgoing heartbeat, and alerts about stalls."""
