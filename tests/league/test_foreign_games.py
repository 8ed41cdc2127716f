"""PettingZoo games as people write them."""

import random
from contextlib import closing
from pathlib import PureWindowsPath

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import OrderEnforcingWrapper

from relive import Trainer
from relive.core import InputError
from relive.league import run_tournament
from relive.league.games.game import Game
from relive.league.games.lookup import find_game
from relive.league.rating.tournament import run_names
from relive.train import load_config
from tests.league.helpers import league, watch

OBS, ACTIONS = spaces.Box(-1, 1, (1,)), spaces.Discrete(3)


class Duel(ParallelEnv):
    """Over after one move, which `a` wins."""

    possible_agents = ("a", "b")

    def __init__(self, prize=1):
        self.prize = prize

    def observation_space(self, agent):
        return OBS

    def action_space(self, agent):
        return ACTIONS

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return both(np.zeros(1)), both({})

    def step(self, actions):
        self.agents = []
        return both(np.zeros(1)), {"a": self.prize, "b": -self.prize}, both(True), both(False), both({})


class PaysAgain(AECEnv):
    """The second move wins for `a`. As in Shimmy's OpenSpiel, every `step` adds the last rewards."""

    possible_agents, metadata = Duel.possible_agents, {}
    observation_space, action_space = Duel.observation_space, Duel.action_space

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = ["a", "b"], "a"
        self.rewards, self._cumulative_rewards = both(0), both(0)
        self.terminations, self.truncations, self.infos = both(False), both(False), both(None)

    def observe(self, agent):
        return np.zeros(1)

    def step(self, action):
        mover = self.agent_selection
        if action is None:
            self.agents.remove(mover)
        elif mover == "b":
            self.rewards, self.terminations = {"a": np.ones(1), "b": -np.ones(1)}, both(True)
        self.agent_selection = "b" if mover == "a" else "a"
        self._accumulate_rewards()


def both(value):
    return {"a": value, "b": value}


def duel(**members):
    return type("Variant", (Duel,), members)


def played(make, config=None):
    """Play one game at random, and return the table and what the last move told the players."""
    game, rng = Game(load_config({"league": {}} | (config or {})), make), np.random.default_rng(0)
    with closing(game.new_table(0)) as table:
        game.start(table, rng)
        while table.waiting:
            arrivals = table.play({name: game.random_move(name, obs, rng) for name, obs in table.waiting.items()})
    return table, arrivals


@pytest.mark.parametrize(
    "make",
    [
        PaysAgain,
        lambda: OrderEnforcingWrapper(PaysAgain()),
        lambda: Duel(np.ones(1)),
        duel(reset=lambda self: Duel.reset(self)),
        duel(reset=lambda self, seed: Duel.reset(self)[0]),
        duel(reset=lambda self, seed: (Duel.reset(self)[0], None)),
        duel(step=lambda self, actions: (*Duel.step(self, actions)[:3], both(None))),
        duel(step=lambda self, actions: (*Duel.step(self, actions)[:4], None)),
        duel(possible_agents=property()),
        duel(observation_space=OBS, action_space=both(ACTIONS)),
    ],
)
def test_each_way_of_writing_a_game_pays_the_same(make):
    table, arrivals = played(make)
    assert table.returns == {"a": 1, "b": -1}
    assert [each[2:] for each in arrivals] == [(1, True, False), (-1, True, False)]


def test_a_time_limit_among_four_values_is_no_termination():
    make = duel(step=lambda self, actions: (*Duel.step(self, actions)[:3], both({"TimeLimit.truncated": True})))
    assert [each[3:] for each in played(make)[1]] == [(False, True)] * 2


def test_a_game_without_a_seed_argument_is_seeded_by_its_method():
    seeds = []
    played(duel(reset=lambda self: Duel.reset(self), seed=lambda self, seed: seeds.append(seed)))
    assert seeds[-1] == np.random.default_rng(0).integers(2**31)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Duel(np.ones(2)), "reward of a must be one number"),
        (duel(step=lambda self, actions: None), "return observations, rewards"),
        (duel(reset=lambda self, seed: (both(0), {})), r"must set `self.agents`"),
        (duel(action_space=None), r"action_space\(self, agent\)"),
        (lambda: OrderEnforcingWrapper(type("Old", (PaysAgain,), {"reset": lambda self: 0})()), "seed=None"),
    ],
)
def test_what_cannot_work_is_refused_with_the_line_to_write(make, message):
    with pytest.raises(InputError, match=message):
        played(make)


@pytest.mark.parametrize("mask", [[0, 1, 0], np.array([-np.inf, 0, -np.inf])])
def test_masks_in_info_are_read_in_any_form(mask):
    make = duel(reset=lambda self, seed: (Duel.reset(self)[0], both({"action_mask": mask})))
    table, _ = played(make)
    table.reset(0)
    assert table.waiting["b"]["action_mask"].tolist() == [0, 1, 0]


@pytest.mark.skipif(not hasattr(pettingzoo, "register"), reason="This PettingZoo has no registry.")
def test_ids_of_the_registry_are_found(tmp_path, monkeypatch):
    spec = pettingzoo.EnvSpec("mine/chess-v6", f"{__name__}:Duel", {"prize": 3})
    monkeypatch.setitem(pettingzoo.parallel_registry, spec.id, spec)
    for name in ("mine/chess-v6", "Mine/chess_v6", "mine/chess", f"{__name__}:mine/chess-v6"):
        assert played(name)[0].returns == {"a": 3, "b": -3}
    assert find_game("classic/tictactoe") is find_game("classic/tictactoe-v3") is find_game("tictactoe_v3")
    with pytest.raises(InputError, match="Did you mean 'prize'"):
        league(tmp_path, "mine/chess-v6", env__kwargs={"price": 1})


@pytest.mark.parametrize(
    ("key", "limit"),
    [("league.opening_moves", "10000"), ("ray.block_steps", "1000000"), ("ray.cpus_per_actor", "4096")],
)
def test_huge_settings_are_refused_by_their_limits(key, limit):
    with pytest.raises(InputError, match=f"{key}.*{limit}"):
        load_config({}, {key: 1e9})


@pytest.mark.parametrize("argument", [{"episodes": 10**12}, {"opening_moves": 10**9}, {"opening_moves": -1}])
def test_a_tournament_has_limits(argument):
    with pytest.raises(InputError, match=r"at most 1,000,000|0 to 10,000"):
        run_tournament("anywhere", **argument)


def test_runs_on_two_windows_drives_are_named_in_full():
    paths = [PureWindowsPath(name) for name in (r"C:\runs\a\x", r"C:\runs\b\x", r"D:\runs\a\x")]
    assert run_names(paths[:2]) == ["a/x", "b/x"]
    assert run_names(paths) == ["C:/runs/a/x", "C:/runs/b/x", "D:/runs/a/x"]


@pytest.mark.parametrize("find_masks", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        duel(reset=lambda self, seed: (Duel.reset(self)[0], both({"action_masks": [0, 1, 0]}))),
        type("Masked", (PaysAgain,), {"action_masks": lambda self: [0, 1, 0]}),
    ],
)
def test_masks_under_other_names_are_used_unless_a_run_began_without_them(make, find_masks):
    table, _ = played(make, {"league": {"find_masks": find_masks}})
    table.reset(0)
    obs = table.waiting["a"]
    assert obs["action_mask"].tolist() == [0, 1, 0] if find_masks else obs.tolist() == [0]


def test_a_list_becomes_the_tuple_that_a_game_declares():
    def make(prizes: tuple[int, int]):
        return Duel({(1, 2): 3}[prizes])

    assert played(make, {"env": {"kwargs": {"prizes": [1, 2]}}})[0].returns["a"] == 3


class Endless(Duel):
    def step(self, actions):
        return both(np.zeros(1)), both(0), both(False), both(False), both({})


def test_evaluation_of_an_endless_game_is_cut_and_says_so(tmp_path):
    options = {"train__total_timesteps": 64, "train__eval_episodes": 1, "train__eval_actions": "sampled"}
    with pytest.warns(UserWarning, match="not ended after 1,000 turns"):
        metrics = league(tmp_path, f"{__name__}:Endless", **options).train().metrics
    assert (metrics["eval/cut_episodes"], metrics["eval/mean_length"], metrics["eval/sampled"]) == (1, 1000, 1)


class Dice(Duel):
    def __init__(self):
        self.bias = random.random()

    def step(self, actions):
        self.prize = self.bias + random.random() + np.random.rand()  # noqa: NPY002
        return super().step(actions)


def test_a_game_that_draws_from_the_global_generators_repeats(tmp_path):
    def rewards(name, seed):
        options = {"train__total_timesteps": 64, "train__eval_episodes": 2, "train__seed": seed}
        run = league(tmp_path / name, f"{__name__}:Dice", **options)
        seen = watch(run)
        score = run.train().metrics["eval/mean_return"]
        return score, [steps.reward.tolist() for _, steps in seen]

    assert rewards("a", 5) == rewards("b", 5) != rewards("c", 6)


@pytest.mark.parametrize("game", ["connect_four_v3", "classic/connect_four-v3", f"{__name__}:Duel"])
def test_a_game_without_a_league_section_says_what_to_add(game, tmp_path):
    with pytest.raises(InputError, match=r"--set league={}"):
        Trainer({"env": {"id": game}, "agent": {"name": "ppo"}}, tmp_path)
