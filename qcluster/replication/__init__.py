"""Quorum queues and streams: one Raft group for each, whose log feeds the ordinary queue engine."""
