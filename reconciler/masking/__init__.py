"""What all output passes, so that no secret value and no escape sequence leaves the process."""

from reconciler.masking.masker import MASK, Cleared, Masker, blot, secret_values, texts_in
from reconciler.masking.printable import printable, printable_json, printable_lines

__all__ = [
    "MASK",
    "Cleared",
    "Masker",
    "blot",
    "printable",
    "printable_json",
    "printable_lines",
    "secret_values",
    "texts_in",
]
