"""The `classify` task: tabular features or a frozen image backbone, under a small head."""
