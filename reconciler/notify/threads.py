"""Which Slack message a follow-up answers."""

from reconciler.api.notify import Thread
from reconciler.report.notice import Notice

_KEPT = 10
_OPENERS = ("DriftDetected", "HealFight", "Failed", "Unhealthy", "ApprovalNeeded")


def thread_of(threads: list[Thread], notice: Notice) -> str | None:
    """The latest one about its objects. A new problem never goes into a thread, where nobody would see it."""
    fitting = [thread for thread in threads if thread.about == notice.traits.follows]
    closest = [thread for thread in fitting if notice.drifted.intersection(thread.objects)] or fitting
    return closest[-1].ts if closest else None


def after_sending(threads: list[Thread], notice: Notice, ts: str | None) -> list[Thread]:
    """A thread is forgotten once a later message has spoken of all its objects."""
    opens = notice.topic in _OPENERS
    about = notice.traits.event if opens else notice.traits.follows
    kept = []
    for thread in threads:
        if thread.about != about:
            kept.append(thread)
        elif left := [name for name in thread.objects if name not in notice.drifted]:
            kept.append(thread.model_copy(update={"objects": left}))
    if opens and about and ts:
        kept.append(Thread(about=about, ts=ts, objects=sorted(notice.drifted)))
    return kept[-_KEPT:]
