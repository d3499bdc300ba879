"""What a model says of itself, as frozen plain data."""
