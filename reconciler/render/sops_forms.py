"""The forms in which SOPS stores a file: how to tell each, read it, and strip it of every key but age's."""

import configparser
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import yaml

from reconciler.api.objects import Json
from reconciler.errors import InvalidInputError
from reconciler.render.yaml_reader import read_documents

CIPHERTEXT_START = "ENC[AES256_GCM,"
CIPHERTEXT = re.compile(r"ENC\[AES256_GCM,[^\]]+\]")
# The rest of a file's metadata names key services, and sops would call whichever address stands there.
_KEPT_METADATA = re.compile(
    r"(key_groups__list_\d+__map_)?age(__\w+)?|lastmodified|mac|mac_only_encrypted|shamir_threshold|version"
    r"|(un)?encrypted_(suffix|regex|comment_regex)"
)
_INI_METADATA = re.compile(r"^\W*\[\s*sops\s*\].*$", re.MULTILINE | re.IGNORECASE)
_INI_ENTRY = re.compile(r'^(\w+) *= *("""[^"]*"""|.*)$', re.MULTILINE)


@dataclass(frozen=True)
class Form:
    """One of the ways in which sops stores a file."""

    name: str
    recognises: Callable[[str], bool]
    for_age_only: Callable[[str], str]
    documents: Callable[[str], list[Any]]


def form_of(data: bytes) -> Form | None:
    if CIPHERTEXT_START.encode() not in data or b"sops" not in data:
        return None
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    return next((form for form in _FORMS if form.recognises(text)), None)


def _has_metadata(documents: list[Any]) -> bool:
    found = (document.get("sops") for document in documents if isinstance(document, dict))
    return any(isinstance(metadata, dict) and ("mac" in metadata or "lastmodified" in metadata) for metadata in found)


def _age_metadata(metadata: Any) -> Json:
    if not isinstance(metadata, dict):
        return {}
    kept = {key: value for key, value in metadata.items() if _KEPT_METADATA.fullmatch(key)}
    if isinstance(groups := metadata.get("key_groups"), list):
        kept["key_groups"] = [_age_metadata(group) for group in groups]
    return kept


def _json_values(text: str) -> list[Any]:
    try:
        return [json.loads(text)]
    except (ValueError, RecursionError):
        return []


def _json_for_age_only(text: str) -> str:
    document = json.loads(text)
    metadata = {key: _age_metadata(child) for key, child in document.items() if key.casefold() == "sops"}
    return json.dumps(document | metadata)


def yaml_values(text: str) -> list[Any]:
    try:
        return [document.value for document in read_documents(text.encode(), "")]
    except InvalidInputError:
        return []


def _yaml_for_age_only(text: str) -> str:
    """Replaces only the metadata, since the checksum covers the rest as it is spelled."""
    text = text.removeprefix("\ufeff")
    metadata = next(document["sops"] for document in yaml_values(text) if _has_metadata([document]))
    roots = [root for root in yaml.compose_all(text, yaml.CSafeLoader) if isinstance(root, yaml.MappingNode)]
    entries = [entry for root in roots for entry in root.value if str(entry[0].value).casefold() in ("sops", "<<")]
    for key, value in reversed(entries):
        replacement = f"sops: {json.dumps(_age_metadata(metadata))}\n"
        text = text[: key.start_mark.index] + replacement + text[value.end_mark.index :]
    return text


def _is_dotenv(text: str) -> bool:
    lines = text.splitlines()
    has_metadata = any(line.startswith(("sops_mac=", "sops_lastmodified=")) for line in lines)
    return has_metadata and all("=" in line or line.strip()[:1] in "#" for line in lines)


def _dotenv_values(text: str) -> list[Any]:
    entries = (line.partition("=") for line in text.split("\n") if not line.startswith("#"))
    return [{key: value.replace("\\n", "\n").strip("\"'") for key, _, value in entries}]


def _dotenv_for_age_only(text: str) -> str:
    def is_kept(key: str) -> bool:
        return not key.startswith("sops_") or bool(_KEPT_METADATA.fullmatch(key.removeprefix("sops_")))

    return "\n".join(line for line in text.split("\n") if is_kept(line.partition("=")[0].strip().casefold()))


def _is_ini(text: str) -> bool:
    body, *metadata = _INI_METADATA.split(text, maxsplit=1)
    keys = {key for key, _ in _INI_ENTRY.findall("".join(metadata))}
    has_metadata = bool(keys & {"mac", "lastmodified"}) and bool(re.search(r"^\[sops\]\r?$", text, re.MULTILINE))
    return has_metadata and "```" not in body and bool(_ini_values(body))


def _ini_values(text: str) -> list[Any]:
    body = _INI_METADATA.split(text, maxsplit=1)[0]
    one_line_values = re.sub(r'"""(.*?)"""', lambda value: value[1].replace("\n", "\\n"), body, flags=re.DOTALL)
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(f"[DEFAULT]\n{one_line_values}")
    except configparser.Error:
        return []
    return [{name: {key: value.replace("\\n", "\n") for key, value in part.items()} for name, part in parser.items()}]


def _ini_for_age_only(text: str) -> str:
    body, metadata = _INI_METADATA.split(text, maxsplit=1)
    kept = [f"{key} = {value}" for key, value in _INI_ENTRY.findall(metadata) if _KEPT_METADATA.fullmatch(key)]
    return "\n".join([body, "[sops]", *kept, ""])


_FORMS = (
    Form("json", lambda text: _has_metadata(_json_values(text)), _json_for_age_only, _json_values),
    Form("yaml", lambda text: _has_metadata(yaml_values(text)), _yaml_for_age_only, yaml_values),
    Form("dotenv", _is_dotenv, _dotenv_for_age_only, _dotenv_values),
    Form("ini", _is_ini, _ini_for_age_only, _ini_values),
)
