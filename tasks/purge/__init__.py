"""Steps that delete the stored copies of erased data, and look for any that remain."""
