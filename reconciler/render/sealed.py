"""A SOPS file as a render without keys sees it: each encrypted value is a stand-in that changes when it does."""

import hashlib
import json
import re
from typing import Any

from reconciler.render.sops_forms import CIPHERTEXT
from reconciler.render.yaml_writer import dump

_METADATA = {"dotenv": re.compile(r"^sops_.*\n?", re.MULTILINE), "ini": re.compile(r"^\[sops\].*", re.M | re.DOTALL)}


def with_stand_ins(form: str, text: str, documents: list[Any]) -> bytes:
    if form == "binary":
        return _stand_in(str(documents[0]["data"])).encode()
    if form in _METADATA:
        return CIPHERTEXT.sub(lambda found: _stand_in(found[0]), _METADATA[form].sub("", text)).encode()
    maps = [document for document in documents if isinstance(document, dict)]
    plain = [{key: _replaced(value) for key, value in document.items() if key != "sops"} for document in maps]
    return (json.dumps(plain[0]) if form == "json" else dump(plain)).encode()


def _replaced(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_replaced(item) for item in value if not str(item).endswith(",type:comment]")]
    if not isinstance(value, str) or not CIPHERTEXT.fullmatch(value):
        return value
    return int(_stand_in(value)[-4:], 16) if value.endswith((",type:int]", ",type:float]")) else _stand_in(value)


def _stand_in(ciphertext: str) -> str:
    """Sixteen letters and digits pass both for a name and for base64."""
    return f"encrypted{hashlib.sha256(ciphertext.encode()).hexdigest()[:7]}"
