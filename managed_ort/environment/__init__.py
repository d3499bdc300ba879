"""What the whole process shares: the runtime, its devices, threads and log."""
