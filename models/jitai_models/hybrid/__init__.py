"""The default risk model: a pooled regression, per-participant random effects, and trees."""
