"""Steps that register, promote and retire versions."""
