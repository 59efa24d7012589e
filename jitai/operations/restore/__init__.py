"""Makes a restored database safe to run."""
