"""The `transcribe` task: Whisper, with LoRA adapters on its decoder."""
