from reconciler.backoff import Backoff


def test_a_backoff_doubles_up_to_its_longest():
    assert [Backoff(1, 5).delay(failures) for failures in (1, 2, 3, 4, 10_000)] == [1, 2, 4, 5, 5]
