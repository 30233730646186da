"""A real cluster on this machine for your own tests, and the means to break it. Needs neither Docker nor root."""

from qcluster.testing.cluster import LocalCluster
from qcluster.testing.errors import ClusterError
from qcluster.testing.member import Member

__all__ = ["ClusterError", "LocalCluster", "Member"]
