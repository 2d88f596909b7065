"""Federated unlearning methods from the literature, to compare against."""
