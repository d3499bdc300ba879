"""The `managed-ort` command. It uses the public API only."""
