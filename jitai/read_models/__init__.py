"""Read-only queries that pages, the API and commands show."""
