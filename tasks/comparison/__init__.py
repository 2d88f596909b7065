"""Steps that compare methods with retraining, and plan certified erasures."""
