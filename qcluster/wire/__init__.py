"""Bytes to values and back: frames, field tables, content properties and methods."""
