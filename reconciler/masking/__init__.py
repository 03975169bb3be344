"""What all output passes, so that no secret value and no escape sequence leaves the process."""

from reconciler.masking.guessing import Guesser, guessed_in, without_tokens
from reconciler.masking.masker import MASK, Cleared, Masker, blot, secret_values, texts_in
from reconciler.masking.names import sounds_secret
from reconciler.masking.printable import printable, printable_json, printable_lines

__all__ = [
    "MASK",
    "Cleared",
    "Guesser",
    "Masker",
    "blot",
    "guessed_in",
    "printable",
    "printable_json",
    "printable_lines",
    "secret_values",
    "sounds_secret",
    "texts_in",
    "without_tokens",
]
