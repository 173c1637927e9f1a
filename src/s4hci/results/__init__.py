"""What users get: plain data, and its files. Nothing here fits a model."""
