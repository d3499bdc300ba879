"""Tests run the real library. They mirror the package, and are named after behaviour."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before anything imports the official binding
