"""Turns a response into decisions: predict the risk, select an action, create the intervention."""
