"""The analysis of Leenaerts et al.: nested cross-validation, scored per participant."""
