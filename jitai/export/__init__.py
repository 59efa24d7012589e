"""Exports a study's data for analysis, as DataFrames (`frames`) or as files (`files`)."""
