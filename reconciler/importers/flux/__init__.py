"""Flux: its tree of Kustomizations and HelmReleases, followed from the entry point."""
