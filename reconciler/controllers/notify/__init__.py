"""From a notice to Slack, Alertmanager or a webhook: what waits, who carries it, and how each is spoken to."""
