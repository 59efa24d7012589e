"""The API's request and response bodies, one module for each module of routes."""
