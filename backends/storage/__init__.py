"""Storage servers: S3 and PostgreSQL."""
