"""Functions that describe, compile and check a model without keeping a session open."""
