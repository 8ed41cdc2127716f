"""Every form of action mask reads as the same flags."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from relive.core.errors import InputError
from relive.spaces.masks import MaskReader

LEFT, RIGHT = np.int8([1, 0]), np.int8([0, 1])
HYBRID = Dict([("z", Discrete(2)), ("turn", Box(-1, 1)), ("a", Discrete(2))])


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (Discrete(3), [True, False, True], [1, 0, 1]),
        (Discrete(3), (1, 0, 1), [1, 0, 1]),
        (Discrete(3), np.array([0, -np.inf, 0]), [1, 0, 1]),
        (Discrete(3), np.float32([0, -1e9, 0]), [1, 0, 1]),
        (Discrete(3), None, [1, 1, 1]),
        (MultiDiscrete([2, 3]), [[1, 0], [0, 1, 1]], [1, 0, 0, 1, 1]),
        (MultiDiscrete([[2, 2], [2, 2]]), ((LEFT, LEFT), (RIGHT, RIGHT)), [1, 0, 1, 0, 0, 1, 0, 1]),
        (HYBRID, {"a": LEFT, "turn": None, "z": RIGHT}, [0, 1, 1, 0]),
        (HYBRID, {"a": LEFT}, [1, 1, 1, 0]),
        (Tuple([Box(-1, 1), Discrete(2)]), (None, RIGHT), [0, 1]),
        (MultiBinary(3), np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
        (MultiBinary(2), [1, 0, 1, 1], [1, 0, 1, 1]),
        (Tuple([MultiBinary(1), Discrete(2)]), (np.int8([2]), LEFT), [1, 1, 1, 0]),
    ],
)
def test_forms(space, mask, expected):
    assert MaskReader(space).read(mask).tolist() == expected


@pytest.mark.parametrize(("mask", "message"), [([1, 0], "expected 4 entries, got 2"), ({"b": LEFT}, "the key 'b'")])
def test_a_mask_that_does_not_fit_is_refused(mask, message):
    with pytest.raises(InputError, match=message):
        MaskReader(HYBRID).read(mask)


def test_masks_in_observations_are_read_row_by_row():
    masks = np.array([[0, -np.inf, 0], [0, 0, 0]])
    assert MaskReader(Discrete(3)).of_observations({"action_mask": masks}).tolist() == [[1, 0, 1], [1, 1, 1]]


def test_no_legal_action_is_warned_of_once_but_not_for_additive_zeros(recwarn):
    reader = MaskReader(MultiDiscrete([2, 2]))
    reader.warn_if_no_action(reader.read(np.zeros(4)))
    assert not recwarn
    for _ in range(2):
        reader.warn_if_no_action(reader.read([1, 0, 0, 0]))
    assert len(recwarn) == 1
