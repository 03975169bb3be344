"""SOPS files inside a chart. Those that helm always reads are decrypted; no other may reach the cluster."""

from dataclasses import replace

from reconciler.errors import InvalidInputError
from reconciler.render import sops
from reconciler.render.helm.chart import Chart
from reconciler.render.request import Request
from reconciler.render.sops_forms import CIPHERTEXT


def opened(request: Request, chart: Chart) -> tuple[Chart, list[str]]:
    """Other files stay closed: a chart's folder often holds the values of other environments, under other keys."""
    files, subcharts = dict(chart.files), []
    secrets: list[str] = []
    for name, data in chart.files.items():
        if (name == "values.yaml" or name.startswith(("templates/", "crds/"))) and sops.is_encrypted(data):
            files[name], values = sops.decrypt(request, data, chart.place_of(name))
            secrets += values
    for subchart in chart.subcharts:
        plain, found = opened(request, subchart)
        subcharts.append(plain)
        secrets += found
    return replace(chart, files=files, subcharts=tuple(subcharts)), secrets


def refuse_ciphertext(chart: Chart, output: str) -> None:
    """Catch a template that copies a closed file through `.Files`."""
    rendered = set(CIPHERTEXT.findall(output))
    for part in chart.walk() if rendered else ():
        for name, data in part.files.items():
            if sops.is_encrypted(data) and rendered.intersection(CIPHERTEXT.findall(data.decode())):
                raise InvalidInputError(
                    "is encrypted with SOPS, and a template copies it as it stands. "
                    "List it in helm.valuesFiles and read it from .Values",
                    place=part.place_of(name),
                )
