"""How a model does on records: utility metrics and membership scores. Methods and audits both use them."""
