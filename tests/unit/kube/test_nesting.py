import json
import random

import pytest

from holdshort.kube.nesting import MAX_DEPTH, shallow


def nested(chance, depth):
    """A value of that depth, and the same as it should be cut."""
    whole = cut = 1
    for level in range(depth, 0, -1):
        text = "".join(chance.choices('[]{}"\\a', k=chance.randrange(6)))
        if chance.random() < 0.5:
            whole, cut = [text, whole], [text, cut]
        else:
            whole, cut = {text: whole}, {text: cut}
        cut = cut if level <= MAX_DEPTH else None
    return whole, cut


@pytest.mark.parametrize("seed", range(20))
def test_only_what_is_too_deep_is_cut(seed):
    chance = random.Random(seed)
    whole, cut = nested(chance, MAX_DEPTH + chance.randrange(-3, 4))
    assert json.loads(shallow(json.dumps(whole).encode())) == cut


def test_the_neighbours_of_a_deep_value_stay():
    deep = b"[" * 9000 + b"]" * 9000
    first, middle, last = json.loads(shallow(b'[%s, {"a": "]"}, %s]' % (deep, deep)))
    assert (middle, first) == ({"a": "]"}, last)
