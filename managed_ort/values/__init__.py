"""Values, who owns them, and the one path between them and Python data."""
