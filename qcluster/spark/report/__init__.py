"""The audit's report: one HTML file, without scripts, that loads nothing."""
