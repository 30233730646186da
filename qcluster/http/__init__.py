"""The HTTP API. Like the other front ends, it does no I/O."""
