"""Recognise files that SOPS encrypted, and decrypt them with the owner's age keys and nothing else."""

import configparser
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from reconciler.api.objects import Json
from reconciler.errors import InvalidInputError
from reconciler.masking import secret_values
from reconciler.render.process import ToolFailedError, run_tool
from reconciler.render.request import Request
from reconciler.render.sealed import with_stand_ins
from reconciler.render.yaml_reader import read_documents

_CIPHERTEXT = "ENC[AES256_GCM,"
# Other identities name a plugin, which sops would run.
_AGE_KEY = re.compile(r"^\s*(AGE-SECRET-KEY-(?:PQ-)?1[0-9A-Z]+)\s*$", re.MULTILINE)
# The rest of a file's metadata names key services, and sops would call whichever address stands there.
_KEPT_METADATA = re.compile(
    r"(key_groups__list_\d+__map_)?age(__\w+)?|lastmodified|mac|mac_only_encrypted|shamir_threshold|version"
    r"|(un)?encrypted_(suffix|regex|comment_regex)"
)
_INI_METADATA = re.compile(r"^\W*\[\s*sops\s*\].*$", re.MULTILINE | re.IGNORECASE)
_INI_ENTRY = re.compile(r'^(\w+) *= *("""[^"]*"""|.*)$', re.MULTILINE)
_STRUCTURE = {("apiVersion",), ("kind",), ("type",), *(("metadata", key) for key in ("name", "namespace", "labels"))}
_EXIT_NO_KEY_FITS = 128
_EXITS_TAMPERED = {24, 25, 51, 52}


@dataclass(frozen=True)
class _Form:
    """One of the ways in which sops stores a file."""

    name: str
    recognises: Callable[[str], bool]
    for_age_only: Callable[[str], str]
    documents: Callable[[str], list[Any]]


def is_encrypted(data: bytes) -> bool:
    return _form_of(data) is not None


def decrypt(request: Request, data: bytes, file: str) -> tuple[bytes, tuple[str, ...]]:
    """The plain file, and the values in it that were encrypted, which stay masked from here on."""
    form = _form_of(data)
    if form is None:
        raise InvalidInputError("is not encrypted with SOPS", place=file)
    text = data.decode()
    stored = form.documents(text)
    whole = form.name == "json" and set(stored[0]) == {"data", "sops"} and not file.endswith(".json")
    if request.sealed:
        return with_stand_ins("binary" if whole else form.name, text, stored), ()
    plain = _run_sops(request, form.for_age_only(text), "binary" if whole else form.name, file)
    opened = plain.decode(errors="replace")
    found = _all_values(opened, file) if whole else _values_in_documents(stored, form.documents(opened))
    secrets = tuple(dict.fromkeys(filter(None, found)))
    request.masker.learn(*secrets)
    return plain, secrets


def _form_of(data: bytes) -> _Form | None:
    if _CIPHERTEXT.encode() not in data or b"sops" not in data:
        return None
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    return next((form for form in _FORMS if form.recognises(text)), None)


def _run_sops(request: Request, text: str, form: str, file: str) -> bytes:
    keys = [key for entry in request.age_keys for key in _AGE_KEY.findall(entry)]
    if not keys:
        cause = "the Secret in decryption.secretRef holds no age key (AGE-SECRET-KEY-1...)"
        advice = cause if request.age_keys else "there is no key. Name a Secret with an age key in decryption.secretRef"
        raise InvalidInputError(f"is encrypted with SOPS, but {advice}", place=file)
    request.masker.learn(*keys)
    argv = ["sops", "--config", os.devnull, "decrypt", "--input-type", form, "--output-type", form]
    try:
        return run_tool(argv, cwd=request.root, env={"SOPS_AGE_KEY": "\n".join(keys)}, stdin=text.encode())
    except ToolFailedError as failure:
        raise InvalidInputError(request.masker.text(_explain(failure, text)), place=file) from None


def _explain(failure: ToolFailedError, text: str) -> str:
    recipients = ", ".join(dict.fromkeys(re.findall(r"\bage1[0-9a-z]{58}\b", text)))
    if "-----BEGIN AGE ENCRYPTED FILE-----" not in text:
        return "is not encrypted for an age key, the only kind that decryption.secretRef can hold"
    if failure.returncode == _EXIT_NO_KEY_FITS:
        return f"no age key in decryption.secretRef opens this file. It is encrypted for {recipients or 'other keys'}"
    if failure.returncode in _EXITS_TAMPERED:
        return "was changed after it was encrypted, though the key in decryption.secretRef fits. Edit it with sops"
    return f"cannot be decrypted with the key in decryption.secretRef: {' '.join(failure.stderr.split())}"


def _all_values(plain: str, file: str) -> list[str]:
    """What to mask of a file that was encrypted as one value."""
    documents = _yaml_documents(plain) if file.endswith((".yaml", ".yml")) else []
    return list(_values_in_documents([_CIPHERTEXT] * len(documents), documents)) or [plain]


def _values_in_documents(stored: list[Any], plain: list[Any]) -> Iterator[str]:
    for before, after in zip(stored, plain, strict=False):
        yield from _values(before, after)


def _values(stored: Any, plain: Any, path: tuple[str, ...] | None = None) -> Iterator[str]:
    """The plain values that stand where ciphertext stood. `path` starts at the enclosing Kubernetes object."""
    if path in _STRUCTURE:
        return
    if isinstance(plain, dict):
        if "apiVersion" in plain and "kind" in plain and path in (None, ("items",)):
            path = ()
        for key, item in plain.items():
            found = list(_values(_part(stored, key), item, None if path is None else (*path, key)))
            is_secret_data = path == () and key == "data" and plain["kind"] == "Secret"
            yield from secret_values({"data": dict(enumerate(found))}) if is_secret_data else found
    elif isinstance(plain, list):
        if isinstance(stored, list):
            # An encrypted comment is stored as an item of its own.
            stored = [item for item in stored if not str(item).endswith(",type:comment]")]
        for index, item in enumerate(plain):
            yield from _values(_part(stored, index), item, path)
    elif str(stored).startswith(_CIPHERTEXT) and plain is not None and not isinstance(plain, bool):
        yield str(plain)


def _part(stored: Any, key: Any) -> Any:
    """What was stored for one part of a value. Where the two do not line up, the part counts as encrypted."""
    try:
        return stored[key] if isinstance(stored, dict | list) else _CIPHERTEXT
    except (LookupError, TypeError):
        return _CIPHERTEXT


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


def _json_documents(text: str) -> list[Any]:
    try:
        return [json.loads(text)]
    except (ValueError, RecursionError):
        return []


def _json_for_age_only(text: str) -> str:
    document = json.loads(text)
    metadata = {key: _age_metadata(item) for key, item in document.items() if key.casefold() == "sops"}
    return json.dumps(document | metadata)


def _yaml_documents(text: str) -> list[Any]:
    try:
        return [document.value for document in read_documents(text.encode(), "")]
    except InvalidInputError:
        return []


def _yaml_for_age_only(text: str) -> str:
    """Replaces only the metadata, since the checksum covers the rest as it is spelled."""
    text = text.removeprefix("\ufeff")
    metadata = next(document["sops"] for document in _yaml_documents(text) if _has_metadata([document]))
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


def _dotenv_documents(text: str) -> list[Any]:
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
    return has_metadata and "```" not in body and bool(_ini_documents(body))


def _ini_documents(text: str) -> list[Any]:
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
    _Form("json", lambda text: _has_metadata(_json_documents(text)), _json_for_age_only, _json_documents),
    _Form("yaml", lambda text: _has_metadata(_yaml_documents(text)), _yaml_for_age_only, _yaml_documents),
    _Form("dotenv", _is_dotenv, _dotenv_for_age_only, _dotenv_documents),
    _Form("ini", _is_ini, _ini_for_age_only, _ini_documents),
)
