"""Great Expectations suites for ingested and retained data."""
