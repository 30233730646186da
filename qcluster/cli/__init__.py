"""The `qcluster` command and its settings."""
