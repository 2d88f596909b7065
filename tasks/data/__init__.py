"""Steps that read, validate and store records."""
