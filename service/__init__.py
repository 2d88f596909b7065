"""Short commands and queries on a workspace. Nothing here imports Prefect or torch, so each answers at once."""
