"""The REST API: one file for each kind of thing."""
