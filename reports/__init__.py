"""Pages and plots, drawn from records."""
