"""managed_ort beside the official binding. Run `python -m benchmarks` from the checkout."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before anything imports the official binding
