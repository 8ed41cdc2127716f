"""The config sections that replace the vector env as the source of steps."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator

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
    """A buffer snapshot, an .npz or HDF5 file, a folder of such files, or a Minari data set by id or folder."""
    updates: PositiveCount = 100_000
    """When to stop; it replaces `train.total_timesteps`."""
    spaces: SpaceSpecs = Field(default_factory=dict)
    """Such as `action: {type: discrete, n: 2}`. By default those of the data set, the env or the arrays."""
    holdout: Annotated[Number, Field(ge=0, lt=1)] = 0.1
    """The share of the episodes on which `holdout_loss` is measured, and nothing is learned."""


class LeagueConfig(Section):
    """Self-play in a two-sided PettingZoo game. Steps count the learner's own moves."""

    sides: dict[str, _Players] = Field(default_factory=dict)
    """Each side's players, as in `{red: [red_0, red_1], blue: [...]}`. Not needed in a game of two."""
    shared_policy: bool | None = None
    """One policy plays both sides. By default it does if their spaces and sizes are the same."""
    outcome: str = "return"
    """What the winning side has more of: `return`, `final_reward`, `info.KEY`, or `module:function`."""
    alternation_steps: PositiveCount = 20_000
    """Steps from one snapshot to the next. Sides with policies of their own get half each."""
    assignment: Annotated[Literal["per_env", "per_episode", "per_rollout", "single"], ANY_CASE] = "per_env"
    """How the pool is dealt to the games."""
    selection: Annotated[Literal["recent", "stratified", "prioritized"], ANY_CASE] = "recent"
    """How the pool is chosen from all snapshots."""
    pool_size: Annotated[PositiveCount, Field(le=1_024)] = 12
    """Snapshots in the pool."""
    exploration: Fraction = 0.15
    """For `recent`: the chance that a place goes to a uniform draw from all history."""
    strata: tuple[NonNegative, NonNegative, Positive] = (4, 4, 8)
    """For `stratified`: the shares of the oldest, the middle and the newest third."""
    scripted: dict[str, Fraction] = Field(default_factory=dict)
    """Scripted opponents and their shares of the games, as in `{random: 0.1}`."""
    current_share: Fraction = 0.0
    """The share of the games against the policy as it is now."""
    refresh_steps: Count = 0
    """Above 0, the pool is chosen again this often within an alternation."""
    opening_moves: Annotated[Count, Field(le=MAX_OPENING_MOVES)] = 0
    """Each game starts with up to this many random moves, which are not learned from. At most 10,000."""
    find_masks: Annotated[bool, Formerly(False)] = True
    """Whether masks are also taken from `info["action_masks"]`, or a turn-based game's `action_masks()` method."""
    cache_size: PositiveCount = 64
    """Snapshots kept in memory; at least the pool."""
    eval_opponent: str = "random"
    """The scripted player of evaluations."""

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if len(self.sides) not in (0, 2):
            raise ValueError("sides must name exactly two")
        if sum(self.scripted.values()) + self.current_share > 1 + 1e-9:
            raise ValueError("the shares of scripted and current_share add up to more than 1")
        return self


class ServerConfig(Section):
    """Games connect over TCP. An `env` is used only for its spaces and to evaluate."""

    observation_space: Any = None
    """Such as `{type: box, shape: [171]}`. By default the env's."""
    action_space: Any = None
    """Such as `{type: discrete, n: 4}`. By default the env's."""
    host: str = "127.0.0.1"
    """Any address but loopback needs a token."""
    port: Annotated[Count, Field(le=65_535)] = 9_999
    """With 0 the system chooses one."""
    token: Annotated[SecretStr | None, BeforeValidator(_quoted)] = None
    """What clients must present. By default `RELIVE_TOKEN` from the environment. It is never stored."""
    certificate: str | None = None
    """A PEM file. With it, connections use TLS."""
    private_key: str | None = None
    """A PEM file, unless the key is in the certificate's."""
    max_clients: Annotated[PositiveCount, Field(le=4_096)] = 256
    """Further connections are turned away."""
    idle_seconds: Positive = 300.0
    """A client that completes no message for this long is dropped."""
    throttle_games: bool = False
    """Make the games wait for a learner that falls behind. Otherwise it skips updates."""
    max_backlog: PositiveCount = 100
    """How many updates the learner may fall behind."""
    max_policy_lag: Count = 1
    """An on-policy agent drops steps that were chosen more than this many updates ago."""


class RayConfig(Section):
    """The envs, or a league's games, run in Ray actors."""

    actors: Annotated[PositiveCount, Field(le=4_096)] = 2
    """They share `system.num_envs`, and get at least one each."""
    address: str | None = None
    """Of a running cluster, or `auto`. Without it a local one starts, on loopback."""
    cpus_per_actor: Annotated[NonNegative, Field(le=4_096)] = 1.0
    """The CPUs that each actor reserves. At most 4,096."""
    block_steps: Annotated[PositiveCount, Field(le=1_000_000)] = 32
    """How many steps of each env an actor ships at once, for an off-policy agent. At most 1,000,000."""
    epsilon_ladder: bool = False
    """Give actor i of N the fixed epsilon 0.4 ** (1 + 7 i / (N - 1)), as Ape-X does."""
    timeout: Annotated[Positive, Field(le=1e12)] = 600.0
    """Seconds that an actor may take to start, or for one block, before it counts as hung. At most 1e12."""
    runtime_env: dict[str, Any] = Field(default_factory=dict)
    """Passed to `ray.init`, for instance to send a `working_dir` to the other machines."""
