"""The source of the Grafana dashboards, and the unit tests of the Prometheus rules. Not part of the wheel."""
