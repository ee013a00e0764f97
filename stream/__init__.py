"""The worker: Faust agents, the Redis store and HTTP."""
