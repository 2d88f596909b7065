"""LoRA adapters on a frozen backbone, for every task."""
