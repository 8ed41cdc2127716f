"""The `system` and `train` sections of a config."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from relive.core.settings import ANY_CASE, Count, Formerly, Number, Positive, PositiveCount, Section

MAX_ENVS = 65_536
DEFAULT_EVAL_MAX_STEPS = 100_000
_MAX_REPEATS = 1_000_000
"""Of work that is done in one go. A larger number is a slip, and would look like a hang."""
_TRACKERS = ("wandb", "mlflow")


def _tracker_name(name: str) -> str:
    if name.lower() not in _TRACKERS:
        raise ValueError(f"expected {' or '.join(_TRACKERS)}")
    return name.lower()


class SystemConfig(Section):
    """The hardware that a run uses."""

    num_envs: Annotated[PositiveCount, Field(le=MAX_ENVS)] = 1
    """How many copies of the env run side by side."""
    device: Annotated[str, ANY_CASE] = "auto"
    """The torch device that learns. `auto` takes CUDA or MPS for images, your own encoder or layers of 512 or more
    units, and otherwise the CPU."""
    threads: Annotated[Literal["auto"] | Annotated[PositiveCount, Field(le=1024)], ANY_CASE] = "auto"
    """CPU threads that share each batch and the compiled envs. `auto` uses one for small networks, where more would be
    slower. A seed gives the same metrics at the same thread count."""


class TrainConfig(Section):
    """The training loop. Steps are env transitions, summed over the envs."""

    total_timesteps: Annotated[PositiveCount, Field(lt=2**63)] = 100_000
    """How many env steps to train for."""
    max_seconds: Annotated[Positive | None, Formerly(None)] = None
    """How many seconds the run may take, with its start-up and evaluations; `--minutes` sets it. Schedules then follow
    the fraction of this time that has passed."""
    step_limit: Annotated[bool, Formerly(True)] = True
    """Whether `train.total_timesteps`, or `offline.updates`, ends the run. If not, it only sets the scale of schedules.
    It becomes false if you set `train.max_seconds` and no number of steps."""
    choose_settings: Annotated[bool | None, Formerly(False)] = None
    """Whether a new run probes its env and chooses the settings that you left unset. By default it does if no agent is
    named, or under `train.max_seconds` without a preset; and for `relive train --env ID` without a config file."""
    update_frequency: PositiveCount = 1
    """Env steps for each update; for an on-policy agent, the size of a rollout. The default depends on the agent."""
    gradient_steps: Annotated[PositiveCount, Field(le=_MAX_REPEATS)] = 1
    """Gradient steps in each update of an off-policy agent, each on a new batch."""
    seed: Annotated[Count, Field(lt=2**63)] = 0
    """The random seed of the envs, the initial weights, exploration and sampling."""
    log_interval: PositiveCount = 1_000
    """Env steps between reports of the metrics. From 64 envs on, the default is multiplied by `num_envs // 32`, as are
    those of `train.eval_interval` and `train.checkpoint_interval`."""
    log_info: list[str] = Field(default_factory=list)
    """Keys of `info` whose last value in each episode is averaged, in training and in evaluation."""
    eval_interval: Count = 10_000
    """Env steps between evaluations. The best evaluated policy is kept. With 0 there is one evaluation, at the end.
    Under `train.max_seconds` there are about ten instead, unless you set this yourself."""
    eval_episodes: Annotated[Count, Field(le=_MAX_REPEATS)] = 10
    """Episodes in each evaluation. 0 switches evaluation off."""
    eval_envs: Annotated[PositiveCount, Field(le=MAX_ENVS)] = 1
    """How many separate copies of the env play the evaluation episodes. Their ranks follow those of the training
    envs."""
    eval_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Entries that replace those of `env.kwargs` in the evaluation envs."""
    eval_actions: Annotated[Literal["auto", "greedy", "sampled"], ANY_CASE, Formerly("greedy")] = "auto"
    """Whether evaluation takes the policy's best actions (`greedy`) or samples them (`sampled`). `auto` is greedy,
    unless a PPO or REINFORCE policy scores clearly more when sampled."""
    eval_max_steps: PositiveCount = DEFAULT_EVAL_MAX_STEPS
    """The length at which an evaluation episode is truncated; its return so far counts. At the default, an episode of
    an env with no time limit is truncated sooner, once it is far longer than any that has ended."""
    stop_return: Number | None = None
    """Stop early once an evaluation's mean return reaches this."""
    checkpoint_interval: Count = 100_000
    """Env steps between checkpoints. With 0 they follow only `train.checkpoint_seconds`. One is always written at the
    end."""
    checkpoint_seconds: Positive = 600.0
    """The most seconds that may pass between checkpoints."""
    keep_checkpoints: PositiveCount = 3
    """How many of the newest checkpoints are kept. Older ones are deleted."""
    save_buffer: bool = True
    """Whether checkpoints include the replay buffer. Without it, a resumed run refills the buffer first."""
    tensorboard: bool = True
    """Whether metrics are also written as TensorBoard events, beside `metrics.jsonl`."""
    trackers: list[Annotated[str, AfterValidator(_tracker_name)]] = Field(default_factory=list)
    """Experiment trackers that also get the config and the metrics: `wandb`, `mlflow` or both."""

    @field_validator("trackers")
    @classmethod
    def _each_once(cls, trackers: list[str]) -> list[str]:
        return list(dict.fromkeys(trackers))

    @field_validator("step_limit")
    @classmethod
    def _run_can_end(cls, step_limit: bool, info: ValidationInfo) -> bool:
        if not step_limit and info.data.get("max_seconds") is None:
            raise ValueError("expected true, since without train.max_seconds nothing else ends the run")
        return step_limit
