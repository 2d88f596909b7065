"""The code that travels with a registered model. Each file stands alone, where Rescind is not installed."""
