"""A league as the trainer's source: alternations, snapshots, and the plan that the games follow."""

import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from relive.agents import PPO, BaseAgent
from relive.agents.common.remote_actor import frozen_weights
from relive.config.schema import Config
from relive.core.errors import InputError
from relive.core.files import write_text
from relive.core.seeding import derive_seed
from relive.core.steps import Block, Steps
from relive.league.games.game import Game
from relive.league.games.scripted import scripted_player
from relive.league.pool.arena import NOBODY, Arena, ArenaTurns, learning_policies
from relive.league.pool.matchmaking import choose_pool, deal
from relive.league.pool.opponents import CURRENT
from relive.league.pool.records import Records, label
from relive.league.pool.snapshots import Snapshots, snapshot_name
from relive.league.rating.evaluation import against_script
from relive.train.evaluation.endless import LONG_EPISODE, EpisodeLimit
from relive.train.evaluation.episodes import Evaluation
from relive.train.learner import Learner
from relive.train.pacing import Pacer
from relive.train.sources.envs import Envs
from relive.train.sources.games import Games, Plan
from relive.train.sources.protocol import ActingSource, BlockSource, Resumed, SourceInfo

_POOL = ""
_SEED_PURPOSE = 102


class LeagueSource(ActingSource):
    """Sides with policies of their own learn in turn. A cooperative game has no pool, and takes no snapshots."""

    def __init__(self, config: Config, envs: Envs) -> None:
        assert config.league is not None
        self._config, self._settings = config, config.league
        game = self._game = Game(config, envs.factory)
        for name in (*self._settings.scripted, self._settings.eval_opponent):
            for spaces in game.spaces:
                scripted_player(name, *spaces)  # Refuses a wrong name before any training.
        if config.ray and self._settings.all_learn:
            raise InputError("league.all_learn does not go with `ray`. Set league.current_share: 1 instead.")
        self._has_pool = not (game.is_cooperative or self._settings.all_learn)
        turns = [""] if game.is_shared else game.sides if self._has_pool else game.sides[:1]
        self._rivals = {side: "+".join(other for other in turns if other != side) for side in turns}
        """What the labels of each learning side's opponents start with."""
        self.side = turns[0]
        self.records = Records()
        self.pool: dict[int, float] = {}
        self._rng = np.random.default_rng(derive_seed(config.train.seed, _SEED_PURPOSE))
        self._owed: dict[str, dict[str, float]] = {}
        self._began_at = dict.fromkeys(("side", "pool", "deal"), 0)
        self.games: Games
        self._blocks: BlockSource
        if config.ray:
            from relive.remote.cluster.source import ClusterSource

            movers = game.team_size if game.is_cooperative and not game.is_turn_based else 1
            open_arena = partial(_open_arena, config, envs.factory)
            self.games = self._blocks = ClusterSource(config, open_arena, game.team_size, movers)
        else:
            self.games = Arena(config, game, range(config.env_count))
            self._blocks = ArenaTurns(self.games, game.name)
        spaces_by_name = dict(zip(game.policy_names, game.spaces, strict=True))
        self.info = SourceInfo(spaces_by_name, self._summary(), evaluate=self._evaluate, fixed=game.line_up())
        self._has_seen_an_end = False

    def prepare(self, agents: Mapping[str, BaseAgent]) -> Pacer:
        self._agents = agents
        game = self._game
        for agent in agents.values():
            if agent.policy_class is None:
                raise InputError(f"A league freezes policies, and {type(agent).__name__} has no `policy_class`.")
            if self._has_pool:
                agent.error_watcher = self.records.add_errors
            has_partners = game.team_size > 1 or self._settings.all_learn
            if has_partners and (game.is_turn_based or self._settings.share_later_rewards):
                agent.expect_late_steps()  # A teammate's turn, and so an update, may come before a step's end.
            if game.state_space is not None:
                if not isinstance(agent, PPO):
                    raise InputError(f"league.central_critic needs ppo, but the agent is {self._config.agent.name}.")
                if agent.central_critic is None:  # A later stage of a curriculum finds it there.
                    agent.use_state(game.state_space)
        if isinstance(self.games, Arena):
            self.games.seat({side: agent.policy for side, agent in agents.items()})
        return self._blocks.prepare(agents)

    def start(self, learner: Learner, resumed: Resumed | None) -> None:
        self._learner = learner
        if self._game.is_cooperative:
            self._deal()
        else:
            self._start_pool(resumed)
        self._blocks.start(learner, resumed)

    def collect(self, learner: Learner, wanted: int) -> Block:
        learner.agent, *learner.partners = (self._agents[name] for name in self._own_policies())
        self._version_before = learner.pacer.version
        return self._recorded(self._blocks.collect(learner, wanted))

    def sync(self, learner: Learner, *, wait: bool) -> None:
        if isinstance(self._blocks, ActingSource):
            self._blocks.sync(learner, wait=wait)
        if wait or learner.pacer.is_mid_round or self._game.is_cooperative:
            return
        settings, now, began = self._settings, learner.env_steps, self._began_at
        if now - began["side"] >= settings.alternation_steps / len(self._rivals):
            self._end_sides_turn()
        elif now >= learner.last_step and now > self.records.history[-1]["env_steps"]:
            self._freeze()
        elif not self._has_pool:
            return
        elif settings.refresh_steps and now - began["pool"] >= settings.refresh_steps:
            self._choose_pool()
            self._deal()
        elif settings.assignment == "per_rollout" and now - began["deal"] >= self._config.train.update_frequency:
            self._deal()
        elif settings.current_share and self._game.is_shared and learner.pacer.version > self._version_before:
            current = {CURRENT: frozen_weights(self._agents[""])}
            self.games.follow(self.plan._replace(weights={"": self.plan.weights[""] | current}))

    def drain(self) -> Iterator[Block]:
        if isinstance(self._blocks, ActingSource):
            yield from map(self._recorded, self._blocks.drain())

    def measure(self) -> dict[str, float]:
        return (self.records.measure() if self._has_pool else {}) | self._blocks.measure()

    def state_dict(self) -> dict[str, Any]:
        own = {"side": self.side, "pool": self.pool, "owed": self._owed, "began_at": self._began_at}
        return own | {"records": self.records.state_dict(), "rng": self._rng.bit_generator.state}

    def close(self) -> None:
        self._blocks.close()

    def _load_state(self, state: Mapping[str, Any]) -> None:
        self.side, self._owed, self._began_at = state["side"], state["owed"], state["began_at"]
        self._rng.bit_generator.state = state["rng"]
        self.records.load_state_dict(state["records"])
        self.pool = state["pool"]
        if len(self.pool) > self._settings.pool_size:
            self._choose_pool()

    def _summary(self) -> str:
        game, settings, ray = self._game, self._settings, self._config.ray
        where = f" in {settings.workers + 1} processes" if settings.workers else ""
        parts = [f"{self._config.env_count} × {game.name}{f' in {ray.actors} Ray actors' if ray else where}"]
        if game.is_cooperative:
            policies = "one policy" if game.is_shared else f"{len(game.roles)} policies"
            return f"{parts[0]}, one team of {game.team_size} with {policies}"
        if len(game.sides) > 2:
            parts.append(f"{len(game.sides)} sides")
        if settings.all_learn:
            return ", ".join([*parts, "all sides learn"])
        return ", ".join([*parts, f"{settings.selection} pool of {settings.pool_size}", settings.assignment])

    def _start_pool(self, resumed: Resumed | None) -> None:
        if resumed is not None:
            self._load_state(resumed.state)
        cache_size = max(self._settings.cache_size, self._settings.pool_size)
        self.snapshots = Snapshots(self._learner.run.snapshots, cache_size)
        self.snapshots.drop_from(len(self.records.history))
        if self.records.history:
            self._write_history()
        else:
            self._freeze()
            self._choose_pool()
        self._deal()

    def _own_policies(self) -> list[str]:
        """Return the names of the agents that are learning."""
        return learning_policies(self._game, self.side, all_learn=self._settings.all_learn)

    def _recorded(self, block: Block) -> Block:
        """Record the games that have ended."""
        for opponent, score in self.games.take_results():
            self.records.add_game(label(self._rivals[self.side], opponent), score)
            self._has_seen_an_end = True
        return block

    def _end_sides_turn(self) -> None:
        turns = list(self._rivals)
        period = max(self._settings.alternation_steps // len(turns), 1)
        self._began_at["side"] += period * max((self._learner.env_steps - self._began_at["side"]) // period, 1)
        if self.side == turns[-1] or self._learner.env_steps >= self._learner.last_step:
            self._freeze()
        if len(turns) > 1:
            streams = np.arange(self._config.env_count * self._game.team_size)
            for name in self._own_policies():
                self._learner.store(self._recorded(Block(Steps.none(), (), streams, name)))
            self.side = turns[(turns.index(self.side) + 1) % len(turns)]
        self._choose_pool()
        self._deal()

    def _freeze(self) -> None:
        self.snapshots.freeze(len(self.records.history), self._agents, self._config, self._learner.env_steps)
        self.records.end_alternation(self._learner.env_steps, self._rivals)
        self._write_history()

    def _write_history(self) -> None:
        write_text(self._learner.run.league_file, json.dumps({"snapshots": self.records.history}) + "\n")

    def _choose_pool(self) -> None:
        self.pool = choose_pool(self._settings, self.records.win_rates(self._rivals[self.side]), self._rng)
        self._began_at["pool"] = self._learner.env_steps

    def _deal(self) -> None:
        if not self._has_pool:
            self.games.follow(Plan(self.side, {NOBODY: 1.0}, None, {}, {NOBODY: 0}))
            return
        settings, rival, tables = self._settings, self._rivals[self.side], self._config.env_count
        fixed = settings.scripted | ({CURRENT: settings.current_share} if settings.current_share else {})
        rest = max(1 - sum(fixed.values()), 0.0)
        pool = {snapshot_name(index): share for index, share in self.pool.items()}
        probabilities = fixed | {name: rest * share for name, share in pool.items()}
        dealt = None
        if settings.assignment == "single":
            dealt = [str(self._rng.choice(list(probabilities), p=list(probabilities.values())))] * tables
        elif settings.assignment != "per_episode":
            count = tables if settings.assignment == "per_env" else 1
            kinds = deal(fixed | {_POOL: rest}, count, self._owed.setdefault(label(rival, "kinds"), {}), self._rng)
            from_pool = deal(pool, kinds.count(_POOL), self._owed.setdefault(label(rival, "pool"), {}), self._rng)
            dealt = self._rng.permutation([*filter(None, kinds), *from_pool]).tolist() * (tables // count)
        weights = {}
        for policy in [name for name in self._agents if name not in self._own_policies()] or [""]:
            frozen = self.snapshots.weights(list(self.pool), policy)
            weights[policy] = dict.fromkeys(fixed) | dict(zip(pool, frozen, strict=True))
            if CURRENT in fixed:
                weights[policy][CURRENT] = frozen_weights(self._agents[policy])
        tags = {name: self.records.tag(label(rival, name)) for name in probabilities}
        self.plan = Plan(self.side, probabilities, dealt, weights, tags)
        self._began_at["deal"] = self._learner.env_steps
        self.games.follow(self.plan)

    def _evaluate(self, episodes: int, seed: int, on_step: Callable[[int], None]) -> Evaluation:
        policies = [self._agents[name].finished_policy for name in self._game.policy_names]
        settings = self._config.train
        limit = settings.eval_max_steps
        has_seen_an_end = self._has_seen_an_end if self._has_pool else self._learner.episodes.count
        if not has_seen_an_end:  # Games may be endless, so evaluation gets a bounded share of the run.
            limit = min(limit, max(EpisodeLimit(self._config).steps, LONG_EPISODE))
        options = {"max_turns": limit, "deterministic": settings.eval_actions != "sampled"}
        deadline = self._learner.evaluation_deadline
        result = against_script(
            self._game, policies, self._config, episodes, seed, on_step=on_step, deadline=deadline, **options
        )
        if result.cut_episodes and not result.out_of_time:
            cut = "it was cut" if self._game.is_cooperative else "it counts as a draw"
            warnings.warn(
                f"An evaluation game had not ended after {limit:,} turns, so {cut}. If games never end, "
                "give the game a time limit. If they are only long, set train.eval_max_steps above their length.",
                stacklevel=2,
            )
        return result


def _open_arena(config: Config, factory: Any, ranks: range) -> Arena:
    return Arena(config, Game(config, factory), ranks)
