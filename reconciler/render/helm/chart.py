"""A chart and its subcharts, held in memory, so that helm renders exactly the bytes that were digested."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from reconciler.api.objects import Json, digest
from reconciler.errors import InvalidInputError
from reconciler.render.helm.archive import Allowance, ChartFiles, unpack
from reconciler.render.helm.sources import readable
from reconciler.render.yaml_reader import read_documents

# helm builds the paths that it writes to from these names.
_CHART_NAME = re.compile(r"\w[\w .+-]*")


@dataclass(frozen=True)
class Chart:
    place: str
    """What messages call its folder or archive."""
    metadata: Json
    files: ChartFiles
    """Its own files, without those under `charts/`."""
    subcharts: tuple["Chart", ...]
    pin: tuple[str, str] | None = None
    """If it was downloaded: which version from where, and the digest of its files as they came."""

    @classmethod
    def from_archive(cls, data: bytes, place: str, allowance: Allowance) -> Self:
        return cls.from_files(unpack(data, place, allowance), place, allowance)

    @classmethod
    def from_files(cls, files: ChartFiles, place: str, allowance: Allowance) -> Self:
        allowance.spend_on_chart(place)
        own = {
            name: readable(name, data, f"{place}/{name}".removeprefix("./"))
            for name, data in files.items()
            if not name.startswith("charts/")
        }
        return cls(place, _metadata(own, place), own, tuple(_vendored(files, place, allowance)))

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def version(self) -> str:
        return str(self.metadata.get("version", ""))

    @property
    def dependencies(self) -> list[Json]:
        """As `Chart.yaml` lists them, or `requirements.yaml` in the first chart format."""
        file = "requirements.yaml" if "requirements.yaml" in self.files else "Chart.yaml"
        listing = self.metadata if file == "Chart.yaml" else read_map(self.files[file], self.place_of(file))
        return dependencies_in(listing, self.place_of(file))

    @property
    def digest(self) -> str:
        return digest(hashes_of(self.files), [subchart.digest for subchart in self.subcharts])

    def walk(self) -> Iterator["Chart"]:
        yield self
        for subchart in self.subcharts:
            yield from subchart.walk()

    def place_of(self, file: str) -> str:
        return f"{self.place}/{file}".removeprefix("./")

    def locate(self, rendered_as: str) -> str:
        """Where to find the file that helm calls `NAME/charts/ALIAS/templates/web.yaml`."""
        file = rendered_as.partition("/")[2]
        if file.startswith("charts/"):
            below = file.removeprefix("charts/")
            alias = below.partition("/")[0]
            name = next((entry["name"] for entry in self.dependencies if entry.get("alias") == alias), alias)
            for subchart in self.subcharts:
                if subchart.name == name:
                    return subchart.locate(below)
        return self.place_of(file)

    def by_place(self) -> ChartFiles:
        return {part.place_of(name): data for part in self.walk() for name, data in part.files.items()}

    def all_files(self) -> ChartFiles:
        files = dict(self.files)
        for index, subchart in enumerate(self.subcharts):
            folder = f"charts/{subchart.name}-{index}"
            files.update({f"{folder}/{name}": data for name, data in subchart.all_files().items()})
        return files


def hashes_of(files: ChartFiles) -> dict[str, str]:
    return {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}


def read_map(data: bytes, file: str) -> Json:
    documents = read_documents(data, file)
    value = documents[0].value if documents else None
    if not isinstance(value, dict):
        raise InvalidInputError("should be a map", place=file)
    return value


def dependencies_in(listing: Json, file: str) -> list[Json]:
    entries = listing.get("dependencies") or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) and entry.get("name") for entry in entries):
        raise InvalidInputError("dependencies should be a list of maps, each with a name", place=file)
    return entries


def _metadata(files: ChartFiles, place: str) -> Json:
    if "Chart.yaml" not in files:
        raise InvalidInputError("is not a chart: it has no Chart.yaml", place=place)
    file = f"{place}/Chart.yaml".removeprefix("./")
    metadata = read_map(files["Chart.yaml"], file)
    if not _CHART_NAME.fullmatch(str(metadata.get("name") or "")):
        raise InvalidInputError("name is missing, or is not a plain name such as my-app", place=file)
    return metadata


def _vendored(files: Mapping[str, bytes], place: str, allowance: Allowance) -> Iterator[Chart]:
    entries: dict[str, ChartFiles] = defaultdict(dict)
    for name, data in files.items():
        if name.startswith("charts/") and not name.startswith(("charts/_", "charts/.")):
            entry, _, below = name.removeprefix("charts/").partition("/")
            entries[entry][below] = data
    for entry, content in sorted(entries.items()):
        where = f"{place}/charts/{entry}".removeprefix("./")
        if "" not in content:
            yield Chart.from_files(content, where, allowance)
        elif entry.endswith(".tgz"):
            yield Chart.from_archive(content[""], where, allowance)
