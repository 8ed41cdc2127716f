"""The config sections that replace the vector env as the source of steps, or add to it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from relive.core.schedules import Scheduled
from relive.core.settings import (
    ANY_CASE,
    Count,
    Formerly,
    Fraction,
    NonNegative,
    Number,
    Positive,
    PositiveCount,
    Section,
)

HIDDEN = "<hidden>"
"""What a stored config says in place of a secret."""
MAX_OPENING_MOVES = 10_000

SpaceSpecs = dict[Literal["observation", "action"], Any]
_Players = Annotated[list[Any], BeforeValidator(lambda players: players if isinstance(players, list) else [players])]


def _quoted(token: Any) -> Any:
    if not isinstance(token, str | SecretStr | None):
        raise ValueError("put it in quotes, or it is read as a number or the like")
    return token


class OfflineConfig(Section):
    """Learn from stored episodes. Steps then count updates, and an `env` is used only to evaluate."""

    path: str
    """The data: a buffer snapshot, an .npz or HDF5 file, Godot's demos, a folder of such files, or a Minari data
    set's id or folder."""
    updates: PositiveCount = 100_000
    """How many updates to train for. It replaces `train.total_timesteps`."""
    spaces: SpaceSpecs = Field(default_factory=dict)
    """The `observation` and `action` spaces, such as `action: {type: discrete, n: 2}`. By default they come from the
    data set, the env or the arrays."""
    holdout: Annotated[Number, Field(ge=0, lt=1)] = 0.1
    """The fraction of the episodes that is kept out of training, to measure `holdout_loss` on."""


class DemonstrationsConfig(Section):
    """Recorded play that is mixed into every batch while the agent learns from its own steps."""

    path: str | None = None
    """The recordings, in any form that `offline.path` takes. A run that starts from a `bc` or `iql` run uses that run's
    data."""
    share: Annotated[Number, Field(ge=0, lt=1)] = 0.25
    """The fraction of `agent.batch_size` that is drawn from the recordings. With 0 they are not used."""
    imitation_weight: Scheduled = 0.1
    """The weight of the behaviour cloning loss on the recorded actions."""
    best_share: Annotated[Number, Field(gt=0, le=1)] = 1.0
    """The fraction of the recorded steps that this loss imitates, taken from the episodes with the highest returns."""


class LeagueConfig(Section):
    """Self-play or cooperation in a PettingZoo game. Steps count the learner's own moves."""

    sides: dict[str, _Players] = Field(default_factory=dict)
    """Each side's players, as in `{red: [red_0, red_1], blue: [...]}`. By default each player is a side."""
    cooperative: Annotated[bool, Formerly(False)] = False
    """Put all players on one side, which has no opponent."""
    shared_policy: bool | None = None
    """Whether one policy plays every side, or every player of a cooperative game. By default it does if all have the
    same spaces, and the sides are of one size."""
    central_critic: Annotated[bool, Formerly(False)] = False
    """Whether PPO's critic also reads `env.state()`. The policy still acts on its own observation."""
    share_later_rewards: Annotated[bool, Formerly(False)] = False
    """Whether an eliminated player learns from the rewards that its team goes on to earn."""
    outcome: str = "return"
    """What decides a game: the higher `return`, `final_reward` or `info.KEY`, or your own `module:function`."""
    alternation_steps: PositiveCount = 20_000
    """Steps from one snapshot of the policy to the next. Sides with policies of their own share them equally."""
    assignment: Annotated[Literal["per_env", "per_episode", "per_rollout", "single"], ANY_CASE] = "per_env"
    """How opponents from the pool are assigned to games: one for each env (`per_env`), a new one for each game
    (`per_episode`), or the same for all envs until the next update (`per_rollout`) or snapshot (`single`)."""
    selection: Annotated[Literal["recent", "stratified", "prioritized"], ANY_CASE] = "recent"
    """How the pool of opponents is chosen from all snapshots: the newest (`recent`), some from each third of the
    history (`stratified`), or mostly those that the learner loses to (`prioritized`)."""
    pool_size: Annotated[PositiveCount, Field(le=1_024)] = 12
    """How many snapshots the pool of opponents holds."""
    exploration: Fraction = 0.15
    """With `selection: recent`, the probability that a place in the pool goes to a snapshot drawn from all history."""
    strata: tuple[NonNegative, NonNegative, Positive] = (4, 4, 8)
    """With `selection: stratified`, the pool's relative shares of the oldest, middle and newest third of the
    snapshots."""
    scripted: dict[str, Fraction] = Field(default_factory=dict)
    """Scripted opponents and the fraction of the games that each plays, as in `{random: 0.1}`."""
    current_share: Fraction = 0.0
    """The fraction of the games that are played against the current policy instead of a snapshot."""
    all_learn: Annotated[bool, Formerly(False)] = False
    """Whether the learning policies play every side at once, and learn from every move. No pool is used then, and
    snapshots are taken only for tournaments."""
    refresh_steps: Count = 0
    """Steps after which the pool of opponents is chosen again. With 0 it is chosen only after each new snapshot."""
    opening_moves: Annotated[Count, Field(le=MAX_OPENING_MOVES)] = 0
    """Each game starts with up to this many random moves, which are not learned from. At most 10,000."""
    find_masks: Annotated[bool, Formerly(False)] = True
    """Whether action masks are also taken from `info["action_masks"]`, or a turn-based game's `action_masks()`
    method."""
    cache_size: PositiveCount = 64
    """How many snapshots are kept in memory. The whole pool of opponents always is."""
    eval_opponent: str = "random"
    """The scripted opponent that evaluations play against."""
    workers: Annotated[Count, Field(le=1_024), Formerly(0)] = 0
    """How many additional processes step the games. They help if a game is slow."""
    perfect_information: Annotated[bool, Formerly(False)] = False
    """Set this if every player sees all of the game. `alphazero` then searches it even if it has dice or a random
    start, which random play cannot distinguish from hidden cards."""

    @property
    def is_one_team(self) -> bool:
        """Whether the settings put all players on one side."""
        return self.cooperative or len(self.sides) == 1

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if self.cooperative and len(self.sides) > 1:
            raise ValueError("a cooperative game has one side, so leave out sides")
        if self.is_one_team and (self.scripted or self.current_share):
            raise ValueError("a cooperative game has no opponents, so leave out scripted and current_share")
        if self.all_learn and (self.scripted or self.current_share or self.share_later_rewards):
            raise ValueError("all_learn does not go with scripted, current_share or share_later_rewards")
        if sum(self.scripted.values()) + self.current_share > 1 + 1e-9:
            raise ValueError("the shares of scripted and current_share add up to more than 1")
        return self


class ServerConfig(Section):
    """Games connect over TCP. An `env` is used only for its spaces and to evaluate."""

    observation_space: Any = None
    """The space of the games' observations, such as `{type: box, shape: [171]}`. By default the env's."""
    action_space: Any = None
    """The space of the games' actions, such as `{type: discrete, n: 4}`. By default the env's."""
    host: str = "127.0.0.1"
    """The address to listen on. Any address but loopback needs `server.token`."""
    port: Annotated[Count, Field(le=65_535)] = 9_999
    """The TCP port to listen on. With 0 the system chooses a free one."""
    token: Annotated[SecretStr | None, BeforeValidator(_quoted)] = None
    """The secret that games must present. By default the environment variable `RELIVE_TOKEN`. It is never stored."""
    certificate: str | None = None
    """The PEM file of a TLS certificate. If it is set, connections use TLS."""
    private_key: str | None = None
    """The PEM file of the TLS certificate's private key, unless `server.certificate` holds that too."""
    max_clients: Annotated[PositiveCount, Field(le=4_096)] = 256
    """The most games that may be connected at once. Further connections are refused."""
    idle_seconds: Positive = 300.0
    """Seconds without a complete message after which a game is disconnected."""
    throttle_games: bool = False
    """Whether games wait for a learner that is more than `server.max_backlog` updates behind. Otherwise it skips
    updates."""
    max_backlog: PositiveCount = 100
    """How many updates the learner may fall behind the games before it skips some, or makes the games wait."""
    max_policy_lag: Count = 1
    """An on-policy agent drops steps that were chosen more than this many updates ago."""


class RayConfig(Section):
    """The envs, or a league's games, run in Ray actors."""

    actors: Annotated[PositiveCount, Field(le=4_096)] = 2
    """How many Ray actors collect steps. They share the `system.num_envs` envs, and get at least one each."""
    address: str | None = None
    """The address of a running Ray cluster, or `auto` to find one. By default a local cluster starts, on loopback."""
    cpus_per_actor: Annotated[NonNegative, Field(le=4_096)] = 1.0
    """The CPUs that each actor reserves. At most 4,096."""
    block_steps: Annotated[PositiveCount, Field(le=1_000_000)] = 32
    """How many steps of each env an actor sends at once, for an off-policy agent. At most 1,000,000."""
    epsilon_ladder: bool = False
    """Give actor i of N the fixed epsilon 0.4 ** (1 + 7 i / (N - 1)), as Ape-X does."""
    timeout: Annotated[Positive, Field(le=1e12)] = 600.0
    """Seconds that an actor may take to start, or to send a block of steps, before it counts as hung. At most 1e12."""
    runtime_env: dict[str, Any] = Field(default_factory=dict)
    """Ray's runtime environment, passed to `ray.init`. Its `working_dir` sends your code to the other machines."""
