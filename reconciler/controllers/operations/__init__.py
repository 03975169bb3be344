"""Cluster life cycle: the queue of ClusterOperations on each Cluster, and the versions that they may ask for."""
