"""Prefect tasks: one step each, joining algorithms to backends."""
