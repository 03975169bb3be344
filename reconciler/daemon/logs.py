"""Logs are JSON, or readable on a terminal. An entry passes the `masker` that it, or its worker, has bound."""

import logging
import sys

import structlog

from reconciler.masking import Masker


def configure(log_format: str, level: str) -> None:
    readable = log_format == "text" or (log_format == "auto" and sys.stderr.isatty())
    renderer = (
        structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty()) if readable else structlog.processors.JSONRenderer()
    )
    stamped: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="timestamp"),
        _cleared,
    ]
    structlog.configure(
        processors=[*stamped, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    # What the libraries log takes the same form.
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=stamped))
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.captureWarnings(True)


def _cleared(_logger: object, _level: str, entry: structlog.typing.EventDict) -> structlog.typing.EventDict:
    masker: Masker = entry.pop("masker", None) or Masker()
    if "_record" in entry:  # A library's, whose words are not fixed as ours are.
        entry["event"] = masker.text(str(entry["event"]))
    entry.update(masker.document({name: value for name, value in entry.items() if isinstance(value, str | list)}))
    return entry
