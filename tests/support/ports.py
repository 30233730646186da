"""Where tests listen."""

from qcluster.testing.ports import CANDIDATES, HOST, Port

__all__ = ["CANDIDATES", "HOST", "Port"]
