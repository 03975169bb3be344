"""What a live Secret holds may stand in a live workload too, and be in no record: before adoption, or after a loss."""

from reconciler.api.objects import SECRET, Json, ObjectKey
from reconciler.masking import Masker


def learn_live(masker: Masker, live: Json | None) -> None:
    """Takes any object that was read."""
    if live and ObjectKey.of(live).group_kind == SECRET:
        data = dict(live.get("data") or {})
        if live.get("type") == "kubernetes.io/service-account-token":
            data.pop("namespace", None)  # It would be masked in every message.
        masker.learn_secret({"data": data})
