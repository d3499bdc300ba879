"""Descriptions of a model and of a session, as frozen records that hold nothing native."""
