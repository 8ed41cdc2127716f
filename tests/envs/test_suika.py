import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from relive import InputError, evaluate
from relive.envs.suika import HeuristicPlayer, RandomPlayer, Suika, features, physics
from relive.envs.suika.rules import FLOOR, RADII, WIDTH
from tests.train.helpers import trainer

EMPTY = np.zeros((0, 6))


def lying(*fruits):
    return np.array([(kind, x, FLOOR - RADII[kind], 0, 0, 0) for kind, x in fruits], float)


def play(env, actions):
    return [env.step(action)[:3] for action in actions]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"observation": "features", "columns": 8}])
def test_it_is_a_gymnasium_env(options):
    check_env(gym.make("relive/Suika-v0", **options).unwrapped, skip_render_check=True)


def test_a_fruit_comes_to_rest_on_the_floor_inside_the_walls():
    board, points, lost = physics.drop(EMPTY, 4, 0.0)
    assert (points, lost) == (0, False)
    assert board[0, :3] == pytest.approx([4, 64, 912 - 64], abs=1.5)


@pytest.mark.parametrize(("kind", "points"), list(enumerate([1, 3, 6, 10, 15, 21, 28, 36, 45, 55, 66])))
def test_equal_fruits_merge(kind, points):
    outcome = physics.drop(lying((kind, 320)), kind, 320.0)
    assert (outcome.points, outcome.board[:, 0].tolist()) == (points, [(kind + 1) % 11])


def test_a_fruit_takes_part_in_one_merge():
    outcome = physics.drop(lying((0, 290), (0, 350)), 0, 320.0)
    assert (outcome.points, sorted(outcome.board[:, 0])) == (1, [0, 1])


def test_the_game_is_lost_by_a_touch_above_the_line():
    def pair(y, gap):
        return np.array([(0, 100, y, 0, 0, 0), (1, 100, y + 56 + gap, 0, 0, 0)], float)

    assert [physics.is_lost(board) for board in (pair(59, -1), pair(61, -1), pair(59, 1))] == [True, False, False]


def test_skipping_the_free_fall_changes_nothing(monkeypatch):
    board = lying((3, 100), (5, 300), (2, 500))
    quick = physics.drop(board, 1, 280.0)
    monkeypatch.setattr(physics, "_ticks_of_free_fall", lambda *_: 0)
    assert physics.drop(board, 1, 280.0).board[:, :3] == pytest.approx(quick.board[:, :3], abs=3)


def test_reused_fruits_move_exactly_as_new_ones(monkeypatch):
    board = np.array([(kind, 300 + 9 * kind, 850 - 70 * kind, 0, 0, 0) for kind in range(5)], float)  # Overlapping.
    monkeypatch.setattr(physics, "_spare_fruits", [[] for _ in RADII])
    monkeypatch.setattr(physics.rules, "MAX_TICKS", 4)  # They are still being pushed apart.
    monkeypatch.setattr(physics, "_ticks_of_free_fall", lambda *_: 0)
    with_new, with_reused = (physics.drop(board, 1, 50.0).board for _ in range(2))
    np.testing.assert_array_equal(with_reused, with_new)


def test_a_seed_or_a_copied_state_gives_the_same_game():
    first, second, actions = Suika(columns=9), Suika(columns=9), np.random.default_rng(0).integers(9, size=50)
    assert [first.reset(seed=1)[0][key] for key in ("current", "next")] == [0, 0]
    second.reset(seed=1)
    assert data_equivalence(play(first, actions[:25]), play(second, actions[:25]), exact=True)
    second.reset(seed=2)
    second.set_state(json.loads(json.dumps(first.get_state())))
    assert data_equivalence(play(first, actions[25:]), play(second, actions[25:]), exact=True)


def test_a_mirrored_board_gives_the_columns_in_reverse():
    board = lying((3, 101), (1, 307), (2, 500))
    mirrored = board * (1, -1, 1, 1, 1, 1) + (0, WIDTH, 0, 0, 0, 0)
    rows, reversed_rows = (features.describe(each, 1, 2, 16)["columns"] for each in (board, mirrored))
    assert rows[::-1] == pytest.approx(reversed_rows, abs=2e-3)


def test_the_heuristic_beats_random_play():
    def make():
        return Suika("features", 32)

    spaces = make().observation_space, make().action_space
    random, heuristic = (evaluate(cls(*spaces), make, episodes=2) for cls in (RandomPlayer, HeuristicPlayer))
    assert 700 < random.mean_return < heuristic.mean_return


def test_both_renderings(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with Suika(render_mode="rgb_array") as drawn, Suika(render_mode="human") as shown:
        drawn.reset(seed=0), shown.reset(seed=0)
        empty = drawn.render()
        assert data_equivalence(play(drawn, [0.3]), play(shown, [0.3]))
        assert (drawn.render() != empty).any()


@pytest.mark.parametrize("action", [9, -1, 0.5, np.nan, [1, 2]])
def test_a_wrong_action_is_refused(action):
    with pytest.raises(InputError, match="action"):
        Suika(columns=9).step(action)


@pytest.mark.parametrize("agent", ["reinforce", "dqn", "ppo"])
def test_each_agent_learns_from_pixels(agent, tmp_path):
    short = {"env__kwargs": {"max_episode_steps": 5, "image_size": 48}, "env__mode": "sync", "train__eval_episodes": 1}
    short |= {"agent__learning_starts": 20} if agent == "dqn" else {"train__update_frequency": 24}
    report = trainer(tmp_path, "suika-pixels", agent__name=agent, train__total_timesteps=48, **short).train()
    assert report.metrics["updates"] > 0
