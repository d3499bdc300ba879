"""From a model source to a native session."""
