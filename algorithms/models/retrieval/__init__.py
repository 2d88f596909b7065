"""Image-text retrieval with LoRA on both towers."""
