"""Training and releasing models so that an erasure can be certified."""
