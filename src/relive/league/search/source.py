"""Self-play with search as the trainer's source."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from relive.agents import AlphaZero, BaseAgent
from relive.config.schema import Config
from relive.config.sections import LeagueConfig
from relive.core.errors import InputError
from relive.core.steps import Block
from relive.league.games.game import Game
from relive.league.games.scripted import scripted_player
from relive.league.pool.snapshots import Snapshots
from relive.league.rating.evaluation import against_script
from relive.league.search.searchable import SearchableGame
from relive.league.search.self_play import SelfPlay
from relive.league.search.survey import survey
from relive.league.search.symmetries import symmetries_of
from relive.league.search.threads import LocalSelfPlay
from relive.train.evaluation.episodes import Evaluation
from relive.train.learner import Learner
from relive.train.pacing import Pacer
from relive.train.sources.envs import Envs
from relive.train.sources.protocol import ActingSource, Resumed, SourceInfo

KEYS_OF_A_POOL = ("assignment", "selection", "pool_size", "scripted", "current_share", "refresh_steps")
_OTHER_UNUSED_KEYS = ("share_later_rewards", "central_critic", "workers")


class SearchSource(ActingSource):
    """The latest policy plays itself. Snapshots are taken only to be rated."""

    def __init__(self, config: Config, envs: Envs) -> None:
        assert config.league is not None
        self._config = config
        self._settings = config.league
        self._game = Game(config, envs.factory)
        self._snapshot_count = 0
        self._frozen_at = 0
        self._blocks: ActingSource
        with ExitStack() as resources:
            game = resources.enter_context(closing(SearchableGame(self._game)))
            self._check_settings(game)
            self._survey = survey(game, is_vouched_for=config.league.perfect_information)
            self._symmetries = symmetries_of(game, self._survey.playouts)
            if config.ray:
                from relive.remote.cluster.source import ClusterSource

                self._blocks = ClusterSource(config, partial(_open_self_play, config, envs.factory, game.has_chance))
            else:
                self._blocks = LocalSelfPlay(config, game)
            resources.callback(self._blocks.close)
            self._resources = resources.pop_all()
        self.info = SourceInfo(
            {"": game.spaces},
            self._summary(game),
            evaluate=self._evaluate,
            uses_threads=True,
            fixed=self._game.line_up(),
        )

    def prepare(self, agents: Mapping[str, BaseAgent]) -> Pacer:
        self._agents = agents
        agent = agents[""]
        assert isinstance(agent, AlphaZero)
        agent.symmetries = self._symmetries
        # Stored weights, which are loaded later, bring their own scale. A later stage keeps the one that they learned.
        if not agent.has_return_scale:
            spread = self._survey.return_range if agent.config.normalize_rewards else 0
            agent.policy.return_scale.fill_(agent.config.reward_scale * (2 / spread if spread else 1))
            agent.has_return_scale = True
        return self._blocks.prepare(agents)

    def start(self, learner: Learner, resumed: Resumed | None) -> None:
        self._learner = learner
        if resumed is not None:
            self._snapshot_count, self._frozen_at = resumed.state["snapshots"], resumed.state["frozen_at"]
        self._snapshots = Snapshots(learner.run.snapshots, cache_size=1)
        self._snapshots.drop_from(self._snapshot_count)
        if not self._snapshot_count:
            self._freeze()
        self._blocks.start(learner, resumed)

    def collect(self, learner: Learner, wanted: int) -> Block:
        return self._blocks.collect(learner, wanted)

    def sync(self, learner: Learner, *, wait: bool) -> None:
        self._blocks.sync(learner, wait=wait)
        now, period = learner.env_steps, self._settings.alternation_steps
        is_due = now // period > self._frozen_at // period or self._frozen_at < learner.last_step <= now
        if is_due and not learner.pacer.is_mid_round:
            self._freeze()

    def drain(self) -> Iterator[Block]:
        return self._blocks.drain()

    def measure(self) -> dict[str, float]:
        return {"league/snapshots": self._snapshot_count} | self._blocks.measure()

    def state_dict(self) -> dict[str, Any]:
        return {"snapshots": self._snapshot_count, "frozen_at": self._frozen_at}

    def close(self) -> None:
        self._resources.close()

    def _check_settings(self, game: SearchableGame) -> None:
        settings: Any = self._config.agent
        if settings.players != len(game.players):
            raise InputError(
                f"agent.players is {settings.players}, but {game.name} has {len(game.players)}. Set it so."
            )
        scripted_player(self._settings.eval_opponent, *game.spaces)  # Refuses a wrong name before any training.
        usual = LeagueConfig()
        for keys, why in (
            (KEYS_OF_A_POOL, "always plays its latest self"),
            (_OTHER_UNUSED_KEYS, "plays its own games"),
        ):
            if unused := [f"league.{key}" for key in keys if getattr(self._settings, key) != getattr(usual, key)]:
                warnings.warn(f"A search {why}, so it ignores {', '.join(unused)}.", stacklevel=2)
        if self._settings.outcome not in ("return", "final_reward"):
            warnings.warn(
                "A search plays for the rewards. league.outcome decides only who is rated the winner.", stacklevel=2
            )

    def _summary(self, game: SearchableGame) -> str:
        config = self._config
        settings: Any = config.agent
        parts = [f"{config.env_count} × {game.name}" + (f" in {config.ray.actors} Ray actors" if config.ray else "")]
        parts.append(f"{settings.simulations} simulations a move")
        if not game.is_compiled:
            parts.append("in copies of a Python game, which is many times slower than a CompiledGame")
        if self._symmetries:
            parts.append(f"{len(self._symmetries)} symmetries")
        return ", ".join(parts)

    def _freeze(self) -> None:
        self._frozen_at = self._learner.env_steps
        self._snapshots.freeze(self._snapshot_count, self._agents, self._config, self._frozen_at)
        self._snapshot_count += 1

    def _evaluate(self, episodes: int, seed: int, on_step: Callable[[int], None]) -> Evaluation:
        """Score the network alone."""
        config, agent = self._config, self._agents[""]
        return against_script(
            self._game,
            [agent.policy] * len(self._game.policy_names),
            config,
            episodes,
            seed,
            on_step=on_step,
            deadline=self._learner.evaluation_deadline,
            max_turns=min(config.train.eval_max_steps, agent.config.max_moves),
        )


def _open_self_play(config: Config, factory: Any, has_chance: bool, ranks: range) -> Any:
    return SelfPlay(config, SearchableGame(Game(config, factory), ranks.start, has_chance=has_chance), ranks)
