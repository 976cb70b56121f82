"""Training that knows no particular task or model."""
