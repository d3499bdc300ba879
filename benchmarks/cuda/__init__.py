"""Every check and benchmark that needs a real CUDA device: `python -m benchmarks.cuda`."""
