"""`make bench`: each speed target, measured beside its baseline. See docs/performance.md."""
