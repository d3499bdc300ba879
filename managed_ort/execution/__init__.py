"""Running a loaded model."""
