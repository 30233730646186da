"""Support for scripts/benchmark."""
