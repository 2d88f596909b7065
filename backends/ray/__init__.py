"""Ray: its runtime, the client pool on its actors, and what it leaves on its nodes."""
