"""A league as the trainer's source: alternations, snapshots, and the plan that the games follow."""

import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from relive.agents import BaseAgent
from relive.agents.common.remote_actor import frozen_weights
from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.files import write_text
from relive.core.imports import import_object
from relive.core.seeding import derive_seed
from relive.core.steps import ChooseActions, Steps
from relive.league.games.game import Game
from relive.league.games.scripted import scripted_player
from relive.league.pool.arena import Arena, Plan
from relive.league.pool.matchmaking import choose_pool, deal
from relive.league.pool.opponents import CURRENT
from relive.league.pool.records import Records, label
from relive.league.pool.snapshots import Snapshots, snapshot_name
from relive.league.rating.evaluation import against_script
from relive.runs.folder import RunFolder
from relive.train.control import Controls
from relive.train.evaluation.endless import LONG_EPISODE, EpisodeLimit
from relive.train.evaluation.episodes import Evaluation
from relive.train.sources.envs import SOURCES, Envs
from relive.train.sources.protocol import RunSource

_POOL, _SEED_PURPOSE = "", 102


class LeagueSource(RunSource):
    def __init__(self, config: Config, envs: Envs) -> None:
        assert config.league is not None
        self._config, self._settings = config, config.league
        game = self._game = Game(config, envs.factory)
        for name in (*self._settings.scripted, self._settings.eval_opponent):
            for spaces in game.spaces:
                scripted_player(name, *spaces)  # Refuses a wrong name before any training.
        self._rivals = dict(zip(game.policy_names, game.policy_names[::-1], strict=True))
        self.side, (self.observation_space, self.action_space) = game.policy_names[0], game.spaces[0]
        self.records, self.pool = Records(), dict[int, float]()
        self._rng = np.random.default_rng(derive_seed(config.train.seed, _SEED_PURPOSE))
        self._owed: dict[str, dict[str, float]] = {}
        self._began_at = dict.fromkeys(("side", "pool", "deal"), 0)
        self._was_switched = False
        self._has_seen_an_end = False
        self.play_evaluation = self._evaluate
        open_arena = partial(_open_arena, config, envs.factory)
        self._games: Any = (
            import_object(SOURCES["ray"])(config, envs, open_arena, game.team_size)
            if config.ray
            else Arena(config, game, range(config.env_count))
        )
        self.num_envs = self._games.num_envs

    def sides(self) -> dict[str, tuple[Any, Any]]:
        return dict(zip(self._game.policy_names, self._game.spaces, strict=True))

    def prepare(self, agents: Mapping[str, BaseAgent]) -> None:
        self._agents = agents
        for agent in agents.values():
            if agent.policy_class is None:
                raise InputError(f"A league freezes policies, and {type(agent).__name__} has no `policy_class`.")
            agent.error_watcher = self.records.add_errors
            if self._game.is_turn_based and self._game.team_size > 1:
                agent.expect_late_steps()  # A teammate's turn, and so an update, may come before a step's end.
        self._games.prepare(agents)

    def begin(self, run: RunFolder, controls: Controls) -> None:
        self._run = run
        self.snapshots = Snapshots(run.snapshots, max(self._settings.cache_size, self._settings.pool_size))
        self.snapshots.drop_from(len(self.records.history))
        if self.records.history:
            self._write_history()
        else:
            self._freeze()
            self._choose_pool()
        self._deal()
        self._games.begin(run, controls)

    def restart(self, seed: int) -> None:
        self._games.restart(seed)

    def collect(self, choose_actions: ChooseActions) -> Steps:
        steps: Steps = self._games.collect(choose_actions)
        self.cut_env_ids = np.arange(self.num_envs) if self._was_switched else self._games.cut_env_ids
        self._was_switched = False
        for opponent, score in self._games.take_results():
            self.records.add_game(label(self._rivals[self.side], opponent), score)
            self._has_seen_an_end = True
        return steps

    def end_turn(self, updated: bool) -> None:
        settings, now, began = self._settings, self._env_steps, self._began_at
        self._games.end_turn(updated)
        if not self._games.is_between_rounds:
            return
        if now - began["side"] >= settings.alternation_steps / len(self._agents):
            self._end_sides_turn()
        elif now >= self._config.total_steps and now > self.records.history[-1]["env_steps"]:
            self._freeze()
        elif settings.refresh_steps and now - began["pool"] >= settings.refresh_steps:
            self._choose_pool()
            self._deal()
        elif settings.assignment == "per_rollout" and now - began["deal"] >= self._config.train.update_frequency:
            self._deal()
        elif updated and settings.current_share and self._game.is_shared:
            current = {CURRENT: frozen_weights(self._agents[self.side])}
            self._games.follow(replace(self.plan, weights=self.plan.weights | current))

    def publish(self) -> None:
        self._games.publish()

    def measure(self) -> dict[str, float]:
        return self.records.measure() | self._games.measure()

    def summary(self) -> str:
        settings, where = self._settings, f" in {self._config.ray.actors} Ray actors" if self._config.ray else ""
        pool = f"{settings.selection} pool of {settings.pool_size}, {settings.assignment}"
        return f"{self._config.env_count} × {self._game.name}{where}, {pool}"

    def state_dict(self) -> dict[str, Any]:
        own = {"side": self.side, "pool": self.pool, "owed": self._owed, "began_at": self._began_at}
        return own | {"records": self.records.state_dict(), "rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.side, self._owed, self._began_at = state["side"], state["owed"], state["began_at"]
        self._rng.bit_generator.state = state["rng"]
        self.records.load_state_dict(state["records"])
        self.pool = state["pool"]
        if len(self.pool) > self._settings.pool_size:
            self._choose_pool()

    def close(self) -> None:
        self._games.close()

    @property
    def _env_steps(self) -> int:
        return max(agent.env_steps for agent in self._agents.values())

    def _end_sides_turn(self) -> None:
        period = max(self._settings.alternation_steps // len(self._agents), 1)
        self._began_at["side"] += period * max((self._env_steps - self._began_at["side"]) // period, 1)
        if self.side == self._game.policy_names[1] or self._env_steps >= self._config.total_steps:
            self._freeze()
        if not self._game.is_shared:
            self._agents[self.side].end_episode(np.arange(self.num_envs))
            self.side, self._was_switched = self._rivals[self.side], True
        self._choose_pool()
        self._deal()

    def _freeze(self) -> None:
        self.snapshots.freeze(len(self.records.history), self._agents, self._config, self._env_steps)
        self.records.end_alternation(self._env_steps, self._rivals)
        self._write_history()

    def _write_history(self) -> None:
        write_text(self._run.league_file, json.dumps({"snapshots": self.records.history}) + "\n")

    def _choose_pool(self) -> None:
        self.pool = choose_pool(self._settings, self.records.win_rates(self._rivals[self.side]), self._rng)
        self._began_at["pool"] = self._env_steps

    def _deal(self) -> None:
        settings, rival, tables = self._settings, self._rivals[self.side], self._config.env_count
        fixed = settings.scripted | ({CURRENT: settings.current_share} if settings.current_share else {})
        rest = max(1 - sum(fixed.values()), 0.0)
        pool = {snapshot_name(index): share for index, share in self.pool.items()}
        chances = fixed | {name: rest * share for name, share in pool.items()}
        dealt = None
        if settings.assignment == "single":
            dealt = [str(self._rng.choice(list(chances), p=list(chances.values())))] * tables
        elif settings.assignment != "per_episode":
            count = tables if settings.assignment == "per_env" else 1
            kinds = deal(fixed | {_POOL: rest}, count, self._owed.setdefault(label(rival, "kinds"), {}), self._rng)
            members = deal(pool, kinds.count(_POOL), self._owed.setdefault(label(rival, "pool"), {}), self._rng)
            dealt = self._rng.permutation([*filter(None, kinds), *members]).tolist() * (tables // count)
        weights = dict.fromkeys(fixed) | dict(zip(pool, self.snapshots.weights(list(self.pool), rival), strict=True))
        if CURRENT in fixed:
            weights[CURRENT] = frozen_weights(self._agents[rival])
        tags = {name: self.records.tag(label(rival, name)) for name in chances}
        self.plan, self._began_at["deal"] = Plan(self.side, chances, dealt, weights, tags), self._env_steps
        self._games.follow(self.plan)

    def _evaluate(self, episodes: int, seed: int, on_step: Callable[[int], None]) -> Evaluation:
        policies = [self._agents[name].policy for name in self._game.policy_names]
        settings = self._config.train
        limit = settings.eval_max_steps
        if not self._has_seen_an_end:  # Games may be endless, so evaluation gets a bounded share of the run.
            limit = min(limit, max(EpisodeLimit(self._config).steps, LONG_EPISODE))
        options = {"max_turns": limit, "deterministic": settings.eval_actions != "sampled"}
        result = against_script(self._game, policies, self._config, episodes, seed, on_step=on_step, **options)
        if result.cut_episodes:
            warnings.warn(
                f"An evaluation game had not ended after {limit:,} turns, so it counts as a draw. If games never end, "
                "give the game a time limit. If they are only long, set train.eval_max_steps above their length.",
                stacklevel=2,
            )
        return result


def _open_arena(config: Config, factory: Any, ranks: range) -> Arena:
    return Arena(config, Game(config, factory), ranks)
