"""Many callers."""
