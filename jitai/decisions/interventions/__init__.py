"""Creates an intervention's messages and runs its fallback steps."""
