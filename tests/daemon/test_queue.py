from reconciler.daemon.queue import WorkQueue


def drained(queue):
    queue.close(drain=True)
    return list(iter(queue.take, None))


def test_a_key_waits_once():
    queue = WorkQueue()
    for key in "abab":
        queue.add(key)
    assert drained(queue) == ["a", "b"]


def test_a_key_added_while_it_is_worked_on_comes_again_afterwards():
    queue = WorkQueue()
    queue.add("a")
    assert queue.take() == "a"
    queue.add("a")
    assert drained(queue) == []
    queue.done("a")
    assert queue.take() == "a"


def test_groups_take_turns_and_one_cannot_take_every_worker():
    queue = WorkQueue(group_of=lambda key: key[0], per_group=2)
    for key in ("a1", "a2", "a3", "b1"):
        queue.add(key)
    assert drained(queue) == ["a1", "b1", "a2"]


def test_the_shortest_delay_counts():
    queue = WorkQueue()
    queue.add("later", 3600)
    queue.add("soon", 3600)
    queue.add("soon", 0.01)
    assert queue.take() == "soon"
    assert drained(queue) == []
