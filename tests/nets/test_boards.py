"""Planes, centred boards, backgrounds and skylines."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

from relive import InputError
from relive.agents import DQNConfig, QPolicy
from relive.integrations.onnx import export_onnx
from relive.nets.centring import CentreConfig, Centred
from relive.nets.planes import Planes, PlanesConfig
from relive.nets.skyline import Skyline

GRID = spaces.Box(0, 3, (6, 7), np.uint8)
CASES = {
    "planes": (GRID, {"planes": [{"values": [0, 1, 2, 3]}], "filters": [[4, 3, 1]], "features": 0}),
    "flat": (spaces.Box(-1, 1, (3, 3), np.int8), {"planes": [{"values": [-1, 0, 1]}]}),
    "overflow": (spaces.Box(0, 9, (7, 7, 2), np.int64), {"planes": [{"values": [0, 2, 4]}], "filters": [[4, 3, 2]]}),
    "centred": (GRID, {"planes": [{"values": [0, 1, 2, 3]}], "centre": {"plane": 2, "radius": 2}}),
    "flattened": (spaces.Box(0, 2, (25,), np.int64), {"planes": [{"values": [0, 1, 2]}], "centre": {"plane": 1}}),
    "in a dict": (
        spaces.Dict(grid=GRID, fuel=spaces.Box(0, 1, (1,))),
        {"planes": [{"array": "grid", "values": [0, 1, 2, 3]}], "centre": {"array": "grid", "plane": 1}},
    ),
    "background": (spaces.Box(0, 255, (2, 40, 40), np.uint8), {"subtract_background": True, "filters": [[8, 6, 3]]}),
}


def policy_and_batch(case):
    space, settings = CASES[case]
    space.seed(0)
    torch.manual_seed(0)
    policy = QPolicy(space, spaces.Discrete(3), DQNConfig(**settings)).eval()
    samples = [space.sample() for _ in range(300)]
    obs = (
        {key: np.array([each[key] for each in samples]) for key in space} if space.shape is None else np.array(samples)
    )
    policy.normalizer.observe(obs)
    return policy, obs


@pytest.mark.parametrize("case", CASES)
def test_numpy_and_torch_read_an_observation_alike(case):
    policy, obs = policy_and_batch(case)
    fused = policy.predict(obs, {})[0]
    for module in policy.modules():
        module.may_fuse = False
    tensors = {key: torch.tensor(part) for key, part in obs.items()} if isinstance(obs, dict) else torch.tensor(obs)
    np.testing.assert_allclose(fused, policy.network(policy.normalizer(tensors)).detach(), atol=1e-4)


def test_a_centred_board_exports(tmp_path, quick_onnx):
    policy, obs = policy_and_batch("centred")
    export_onnx(policy, tmp_path / "policy.onnx")
    (action,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"obs": obs})
    np.testing.assert_array_equal(action, policy.act(obs))


def test_a_value_beyond_the_planes_is_not_lost():
    planes = Planes(spaces.Box(0, 99, (3,), np.int64), PlanesConfig(values=[0, 1]))
    expected = [[1, 0, 0], [0, 1, 0], [0, 0, np.log(7)]]
    np.testing.assert_allclose(planes.numpy(np.array([[0, 1, 5]])).reshape(3, 3), expected, rtol=1e-6)


def test_what_is_far_from_the_player_shows_on_the_rim():
    board = np.zeros((1, 2, 9, 9), np.float32)
    board[0, 0, 0, 6] = board[0, 1, 8, 5] = 1  # The player is at the top edge, and the food far below to its left.
    player, food, edges = Centred((2, 9, 9), CentreConfig(plane=0, radius=2)).numpy(board).reshape(3, 5, 5)
    assert np.argwhere(player).tolist() == [[2, 2]]
    assert np.argwhere(food).tolist() == [[4, 1]]
    assert np.argwhere(edges).tolist() == [[1, 2], [2, 0], [2, 4], [4, 2]]


def test_a_skyline_looks_past_thin_lines():
    image = torch.full((1, 10, 4, 3), 250, dtype=torch.uint8)
    image[:, 2] = 0
    image[:, 6:, 1] = 128
    heights, colours = Skyline(4, 2, 0, 8).surface(image)
    torch.testing.assert_close(heights.ravel(), torch.tensor([0.1, 0.4, 0.1, 0.1]))
    assert colours[0, 0].tolist() == [63, 42, 63, 63]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"planes": [{"array": "board", "values": [0, 1, 2, 3]}]},
            "agent.planes: the observation has no array 'board'",
        ),
        ({"centre": {"plane": 4}, "planes": [{"values": [0, 1, 2, 3]}]}, "has planes 0 to 3"),
        ({"filters": [[4, 9, 2]]}, "too small"),
    ],
)
def test_settings_that_do_not_fit_the_observation_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        QPolicy(GRID, spaces.Discrete(3), DQNConfig(**settings))
