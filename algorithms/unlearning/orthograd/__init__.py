"""OrthoGrad: ascent on the forgotten records, orthogonal to each retained record's gradient."""
