"""Per-sample work: cached by content, run in guarded processes here or on a cluster."""
