"""From a notice to Slack, Alertmanager or a webhook: what waits, what sends it, and how each is spoken to."""
