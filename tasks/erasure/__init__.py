"""Steps that turn a batch of requests into an unlearned and audited model."""
