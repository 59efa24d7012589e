"""Reads CSV files and workbooks in their common real-world variants, and writes CSV files."""
