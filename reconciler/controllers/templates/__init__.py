"""Reconciles TemplateInstances and ClusterTemplateInstances."""
