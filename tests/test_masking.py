import time

import pytest

from reconciler.masking import Masker, blot


@pytest.mark.parametrize(
    ("secret", "text", "shown"),
    [
        ("hunter2", "it is hunter2!", "it is ***!"),
        ("hunter2\n", "hunter2", "***"),
        ("hunter2", "aHVudGVyMg==", "***"),
        ('say "hi"', r'{"a": "say \"hi\""}', '{"a": "***"}'),
        ("first line of a key\nsecond line of a key", "near second line of a key", "near ***"),
        ("abc", "abcdef", "abcdef"),
        ("", "https://ada:pass@git.example/a", "https://***@git.example/a"),
    ],
)
def test_a_secret_is_masked_in_each_of_its_spellings(secret, text, shown):
    assert Masker([secret]).text(text) == shown


def test_a_secret_that_holds_another_is_masked_whole():
    assert Masker(["pass", "password-long"]).text("password-long") == "***"


def test_a_short_secret_is_masked_as_a_whole_value_and_keys_show():
    value = {"abc": ["abc", "abcd", 1234, 1, True]}
    assert Masker(["abc", "1234", "1"]).value(value) == {"abc": ["***", "abcd", "***", 1, True]}


def test_a_secret_object_teaches_its_values_encoded_and_decoded():
    masker = Masker()
    masker.learn_secret({"data": {"a": "aHVudGVyMg==", "b": None, "c": "/w=="}, "stringData": {"d": "plain-text"}})
    assert masker.text("hunter2 aHVudGVyMg== plain-text /w==") == "*** *** *** ***"


def test_blotting_leaves_only_key_names():
    assert blot({"a": {"b": "x"}, "c": ["x"], "d": None}) == {"a": {"b": "***"}, "c": "***", "d": None}


def test_only_the_oldest_of_the_values_that_nothing_uses_are_forgotten():
    masker = Masker()
    for value in ("learnt-again", "in-a-text", "abc", "oldest", "spared"):
        masker.learn(value)
    then = time.monotonic()
    masker.learn("learnt-again")
    masker.value(["it is in-a-text", "abc"])
    masker.forget(then, spared=1)
    assert masker.value(["learnt-again in-a-text oldest spared", "abc"]) == ["*** *** oldest ***", "***"]
