"""Time, sockets and waiting as plain objects, so that the logic above does no I/O.

An edge (the trio runtime, or the simulator) owns the real thing and drives these.
"""
