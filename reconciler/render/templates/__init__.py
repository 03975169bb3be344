"""A Template and an instance's parameters as the manifests of one namespace."""
