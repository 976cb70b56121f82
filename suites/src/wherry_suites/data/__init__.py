"""Users' data: from files and tables to checked examples, and from those to batches."""
