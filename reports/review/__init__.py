"""The page from which a reviewer decides on a version."""
