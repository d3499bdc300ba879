"""`Batcher`: it queues the requests of many callers, merges them, and splits the results."""
