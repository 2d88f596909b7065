"""Prefect: its server and its deployments."""
