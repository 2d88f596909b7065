"""The `rescind` command."""
