"""What runs on Ray's nodes. It reaches the storage, and neither the database nor the server."""
