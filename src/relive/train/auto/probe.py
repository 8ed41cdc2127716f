"""A little random play in an env, and what it shows."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict

from relive.agents.common.exploration import RandomRuns
from relive.config.schema import Config
from relive.core import nested
from relive.core.jit import running_time
from relive.core.nested import Array, Nested
from relive.core.seeding import derive_seed
from relive.core.steps import Steps
from relive.envs import VectorSource
from relive.envs.compiled.vector import CompiledVectorEnv, runs_as_batch
from relive.envs.create import make_factory
from relive.envs.goals import info_keys_read
from relive.envs.making.factory import fill_rank
from relive.envs.making.global_generators import global_generators_restored
from relive.envs.vector.group import is_well_known
from relive.envs.vector.same_step import SameStepVectorEnv
from relive.envs.workers.cost import StepCost, time_steps
from relive.envs.workers.placement import is_isolated
from relive.envs.workers.probe import find_sharing
from relive.replay.buffers.hindsight import ACHIEVED, DESIRED
from relive.spaces.codec import ActionCodec
from relive.train.episodes import EpisodeStats, Finished
from relive.train.sources.envs import Envs

HELD_STEPS = 20
"""The mean length for which the second kind of random play holds an action."""
_PURPOSE = 102
_FEWEST_STEPS = 4
_MOST_BYTES = 2**26
_MOST_SHARING_STREAMS = 8
"""More streams than this get no fewer steps each, so that their episodes can end."""
_FEW_REWARDS = 5
_STEPS_FOR_A_REWARD = 100


@dataclass
class Play:
    """The steps of one env in order of time, or those of a game's agents one after the other."""

    steps: Steps
    returns: list[float]
    lengths: list[int]
    """Of the episodes that ended."""
    seconds_per_step: float
    """With choosing the action and calling a vector env."""

    @property
    def ends(self) -> Array:
        return self.steps.terminated | self.steps.truncated

    @property
    def signals(self) -> int:
        """How many steps told something about the task: an unusual reward, or an ending that is the agent's doing."""
        reward = self.steps.reward
        usual = np.median(reward)
        return int(np.count_nonzero((reward != usual) | (self.steps.terminated & (usual != 0))))

    @property
    def largest_reward(self) -> float:
        return float(np.abs(self.steps.reward).max())


@dataclass
class Probe:
    """What is known of an env before training."""

    observation_space: Space[Any]
    action_space: Space[Any]
    jitter: Play
    """With a new random action at every step."""
    held: Play | None
    """With random actions that are held. Tried only if the first play found little."""
    is_compiled: bool
    cost: StepCost
    has_goals: bool
    """Whether the env can say what a step would have earned with another goal."""
    copies: str
    """Whether copies can run "together" in a process, only "apart" in one each, or the env has to run "alone"."""
    godot_agents: int = 0
    """How many agents step together, if the env is a Godot game."""

    @property
    def random_return(self) -> float | None:
        return float(np.mean(self.jitter.returns)) if self.jitter.returns else None

    @property
    def episode_length(self) -> float:
        """The mean under random play, or the length of the probe if no episode ended."""
        return float(np.mean(self.jitter.lengths)) if self.jitter.lengths else len(self.jitter.steps.reward)

    @property
    def plays(self) -> list[Play]:
        return [self.jitter] if self.held is None else [self.jitter, self.held]


def probe_env(config: Config, factory: Any, steps: int, seconds: float) -> Probe:
    """Play at random in one copy of the run's env, which is then closed. Each play stops at either limit."""
    seed = derive_seed(config.train.seed, _PURPOSE)
    rng = np.random.default_rng(seed)
    with closing(Envs(config, factory)) as envs, global_generators_restored():
        envs.seed_process()
        copies = "alone" if envs.are_godot else _how_copies_run(config, factory)
        # Training goes on with the very games that are opened here.
        with closing(envs.for_training(None if envs.are_godot else range(1))) as source:
            codec = ActionCodec(source.action_space, config.agent.action_range)

            def jitter(obs: Nested, env_ids: Array) -> Nested:
                return codec.random(rng, obs)

            def hold(obs: Nested, env_ids: Array) -> Nested:
                return runs.apply(obs, jitter(obs, env_ids), env_ids, 1.0, rng)

            runs = RandomRuns(HELD_STEPS, codec)
            first = _play(source, jitter, seed, steps, seconds)
            second = _play(source, hold, seed + 1, steps, seconds) if _found_little(first, codec) else None
            is_compiled = isinstance(source.envs, CompiledVectorEnv)
            agents = source.num_envs if envs.are_godot else 0
            cost = StepCost(first.seconds_per_step, 0.0, 0) if agents else _cost(source, first)
            spaces = source.observation_space, source.action_space
            return Probe(*spaces, first, second, is_compiled, cost, _has_goals(source), copies, agents)


def _how_copies_run(config: Config, factory: Any) -> str:
    env = config.env
    # Numbered ports or files, and windows, are each a thing that the user has to provide for.
    kwargs = [env.kwargs, *(wrapper.kwargs for wrapper in env.wrappers)]
    if repr(fill_rank(kwargs, 0)) != repr(kwargs) or env.kwargs.get("render_mode") == "human":
        return "alone"
    recipe = make_factory(env if factory is None else factory, env, config.imports)
    if is_isolated(recipe, env) or env.step_timeout is not None:
        return "apart"
    if env.isolate is False or env.mode == "native":
        return "together"
    sharing = None if is_well_known(recipe) or runs_as_batch(recipe) else find_sharing(recipe)
    return "together" if sharing is None else "apart" if sharing.kind == "state" else "alone"


def _has_goals(source: VectorSource) -> bool:
    space, envs = source.observation_space, source.envs
    if not (isinstance(space, Dict) and {ACHIEVED, DESIRED} <= space.keys()):
        return False
    if isinstance(envs, CompiledVectorEnv):
        return hasattr(envs.get_attr("unwrapped")[0], "compute_reward")
    return isinstance(envs, SameStepVectorEnv) and envs.apply(info_keys_read, "compute_reward") is not None


def _cost(source: VectorSource, play: Play) -> StepCost:
    """Time the env alone where that is possible, since many envs share the cost of calling a vector env."""
    if not isinstance(source.envs, SameStepVectorEnv):
        return StepCost(play.seconds_per_step / 2, 0.0, 0)
    cost = source.envs.apply(time_steps)
    # Those few steps may have met no reset, which for some games is most of the time.
    return cost._replace(busy_seconds=max(cost.busy_seconds, play.seconds_per_step / 10 - cost.waiting_seconds))


def _found_little(play: Play, codec: ActionCodec) -> bool:
    # A slow env or a short run allows only a few steps, and so only a few rewards.
    enough = min(_FEW_REWARDS, len(play.steps.reward) / _STEPS_FOR_A_REWARD)
    return play.signals < enough or only_effort_costs(play, codec)


def only_effort_costs(play: Play, codec: ActionCodec) -> bool:
    """Say whether the rewards follow from the size of the actions alone, and so reward standing still."""
    if not codec.control_count or len(play.steps.reward) < 10 * codec.control_count + 10:
        return False
    controls, reward = codec.controls(play.steps.action), play.steps.reward
    sizes = np.column_stack([np.ones(len(reward)), np.abs(controls), controls**2])
    residual = reward - sizes @ np.linalg.lstsq(sizes, reward, rcond=None)[0]
    return int(np.count_nonzero(np.abs(residual) > 0.05 * reward.std())) < _FEW_REWARDS


def _play(source: VectorSource, choose: Any, seed: int, most_steps: int, seconds: float) -> Play:
    source.restart(seed)
    stats, parts = EpisodeStats(), list[Steps]()
    episodes: list[list[Finished]] = [[] for _ in range(source.num_envs)]
    most_turns = most_steps // min(source.num_envs, _MOST_SHARING_STREAMS)
    start = running_time()
    while len(parts) < _FEWEST_STEPS or (len(parts) < most_turns and running_time() - start < seconds):
        parts.append(source.collect(choose))
        stats.abandon(source.cut_env_ids)
        for episode in stats.add(parts[-1]):
            episodes[episode.stream].append(episode)
        if len(parts) <= 2:  # A game's first turn may have no steps.
            size = sum(leaf.nbytes for _, leaf in nested.named_leaves(parts[-1].obs, ""))
            most_turns = min(most_turns, _MOST_BYTES // max(size, 1))
    seconds_per_step = (running_time() - start) / len(parts) / source.num_envs
    # Each stream counts with equally many episodes. Taking all that ended would favour short ones.
    counted = [episode for of_each in zip(*episodes, strict=False) for episode in of_each]
    returns, lengths = [each.total_reward for each in counted], [each.length for each in counted]
    return Play(_stream_by_stream(Steps.joined(parts)), returns, lengths, seconds_per_step)


def _stream_by_stream(steps: Steps) -> Steps:
    """Return the steps as one env would have taken them, with a cut where the next stream begins."""
    steps = steps.rows(np.argsort(steps.env_ids, kind="stable"))
    steps.truncated[:-1] |= (steps.env_ids[1:] != steps.env_ids[:-1]) & ~steps.terminated[:-1]
    return steps
