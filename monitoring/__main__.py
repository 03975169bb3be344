"""Rewrites the chart's dashboards."""

from monitoring.files import dashboard_files

for path, text in dashboard_files().items():
    path.write_text(text)
