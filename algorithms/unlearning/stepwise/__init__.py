"""What OrthoGrad and its baselines share, so that they differ in nothing but their step."""
