"""Formally verified explanations of a random forest's binary predictions."""
