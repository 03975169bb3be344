import pytest

from reconciler.api.objects import Origin
from reconciler.controllers.owner.fights import Fights
from reconciler.plan.model import Declared, FieldChange, Verdict

SETTINGS = Declared.of({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}, "main", Origin("a"))
BY_HAND = Verdict(SETTINGS, "modified", fields=(FieldChange(("data",), 1, 2, manager="kubectl-edit", by_hand=True),))
BY_OPERATOR = Verdict(SETTINGS, "modified", fields=(FieldChange(("data",), 1, 2, manager="operator"),))


def heals_before_a_fight(fights, verdict, gap):
    for count in range(20):
        if fights.breaks_out(verdict, count * gap):
            return count
        fights.note_heal(verdict, count * gap)
    return None


@pytest.mark.parametrize(
    ("verdict", "gap", "heals"),
    [(BY_OPERATOR, 0.1, 3), (BY_OPERATOR, 120, 3), (BY_OPERATOR, 3600, None), (BY_HAND, 1, 5), (BY_HAND, 120, None)],
)
def test_it_is_a_fight_when_the_writer_keeps_coming_back(verdict, gap, heals):
    assert heals_before_a_fight(Fights(), verdict, gap) == heals


def test_the_pause_doubles_up_to_a_quarter_of_an_hour_and_peace_ends_the_fight():
    fights, key, now, pauses = Fights(), SETTINGS.key, 2, []
    heals_before_a_fight(fights, BY_OPERATOR, 1)
    for _ in range(7):
        pauses.append(fights.pause_left(key, now))
        now += pauses[-1]
        assert not fights.breaks_out(BY_OPERATOR, now)
        fights.note_heal(BY_OPERATOR, now)
    assert pauses == [30, 60, 120, 240, 480, 900, 900]

    fights.forget_settled({key}, now + 3600)
    assert fights.forget_settled(set(), now + 59) == 1
    assert key in fights
    fights.forget_settled(set(), now + 60)
    assert key not in fights
