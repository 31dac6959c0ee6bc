import math

import pytest

from tests.races.cases import CASES
from tests.races.explorer import explore

LONG_WITH_A_STORE = ("queued", "rebind", "recreate", "during connect")
QUICK = [(name, "none") for name in CASES]
QUICK += [(name, "file") for name in CASES if not name.endswith(LONG_WITH_A_STORE)]


@pytest.mark.parametrize(("name", "storage"), QUICK)
def test_the_race_is_safe_in_every_order(name, storage):
    case, ways = CASES[name]
    assert set(explore(case, storage)) == ways


@pytest.mark.parametrize("mode", ["detach", "close"])
def test_a_disconnect_spares_a_resume_in_every_order_of_mailboxes(mode):
    case, ways = CASES[f"disconnect against resume: {mode}, idle"]
    assert set(explore(case, "none", mailboxes=True)) == ways


def test_the_explorer_takes_each_order_once():
    async def shuffle(race):
        order = []
        moves = [[lambda x=x: order.append(x)] * count for x, count in (("a", 2), ("b", 3))]
        await race.in_any_order(moves=moves)
        return "".join(order)

    outcomes = explore(shuffle, "none")
    assert len(outcomes) == outcomes.total() == math.comb(5, 2)
