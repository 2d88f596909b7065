"""The client-pool seam and the round loop."""
