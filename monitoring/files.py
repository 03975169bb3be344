"""The chart's files for Prometheus and Grafana."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from monitoring import daemon, fleet

_FILES = Path(__file__).parents[1] / "charts" / "reconciler" / "files"
RULES, DASHBOARDS = _FILES / "rules.yaml", _FILES / "dashboards"


def dashboard_files() -> dict[Path, str]:
    """What each should hold."""
    encoder = JSONEncoder(sort_keys=True, indent=2)
    dashboards = {"reconciler-fleet.json": fleet.build(), "reconciler-daemon.json": daemon.build()}
    return {DASHBOARDS / name: encoder.encode(dashboard) + "\n" for name, dashboard in dashboards.items()}
