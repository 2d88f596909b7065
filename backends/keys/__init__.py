"""The workspace's keys."""
