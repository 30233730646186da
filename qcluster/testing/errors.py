class ClusterError(Exception):
    """The cluster cannot do what was asked in its present state, or did not do it in time."""
