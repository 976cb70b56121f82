"""Users' data: tables of fields, and text as packed tokens."""
