"""What every layer above shares: the learning-task seam, a model, and the state stored beside it."""
