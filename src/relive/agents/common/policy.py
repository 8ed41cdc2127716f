"""What acts: weights, the observation transform and one step, with no learner."""

import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from relive.agents.common.config import AgentConfig
from relive.agents.common.streams import Columns, StreamTable
from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.core.schedules import value_at
from relive.envs.values import choice_checks
from relive.nets.encoders import Encoder, UserEncoder
from relive.nets.mlp import MLP
from relive.nets.network import Network
from relive.nets.normalizer import AutoNormalizer, Normalizer
from relive.nets.ops import NumpyOps, Ops
from relive.nets.planes import by_path
from relive.nets.tensors import to_tensors
from relive.spaces.batches import layout_of
from relive.spaces.codec import ActionCodec
from relive.spaces.leaves import count_rows
from relive.spaces.masks import ACTION_MASK, has_mask

LAST_CONTROLS, LAST_REWARD = "last_controls", "last_reward"
"""Parts of a state that the caller of `step` fills in: the action that was really taken [N, C], and its reward [N]."""
_STATE_LOCK = threading.RLock()


class Exploration(NamedTuple):
    """How far a policy departs from its best action."""

    greedy: bool = False
    """Take the best action, even where the policy is a distribution."""
    random: bool = False
    """Take a uniformly random legal action, as during warm-up."""
    epsilon: float = 0.0
    """The probability of a random action."""
    noise: float = 0.0
    """The standard deviation of the noise on continuous actions, which are scaled to [-1, 1]."""
    expert_ratio: float = 0.0
    """The probability that an expert's action replaces the policy's."""
    is_late: bool = False
    """Whether the weights may change before the step is learned from, so that its probability must be recorded."""


GREEDY = Exploration(greedy=True)
SUBCLASS_HOOKS: list[Callable[[type["BasePolicy"]], None]] = []
"""Each is called with every new policy class."""


class BasePolicy(nn.Module):
    """Maps observations to actions. It is built from the spaces and the config alone, so a checkpoint can rebuild it.

    The simplest policy only sets `self.network = self.new_network(outputs)`: a score for each value of each choice,
    then each control before its tanh. Override `decide` for another distribution, and `outputs` with
    `initial_state` for other networks or a memory. Export follows these three.
    """

    network: Any
    has_layer_norm = False
    """Whether `new_network` puts LayerNorm before each hidden activation."""
    score_temperature = 1.0
    """Scores are divided by this where they stand for the logits of a recorded action."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for hook in SUBCLASS_HOOKS:
            hook(cls)

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: AgentConfig) -> None:
        super().__init__()
        self.observation_space = observation_space
        self.action_space = action_space
        self.config = config
        self.codec = ActionCodec(action_space, config.action_range)
        self.normalizer = _new_normalizer(observation_space, config)
        self.rng = np.random.default_rng()
        """What `act` draws from."""
        self.memory: dict[int, Array] = {}
        """What `remember` keeps, for a policy that defines `choose`."""
        self._observations = layout_of(observation_space, "obs")
        self._choice_checks = choice_checks(observation_space)
        self._state_table = StreamTable()

    def initial_state(self, count: int) -> Columns:
        """Return the state at the start of an episode, as new arrays [count, ...]. Empty without a memory."""
        return {}

    def outputs(self, obs: Nested, state: dict[str, Tensor], legal: Tensor | None) -> tuple[Tensor, dict[str, Tensor]]:
        """Return what `decide` takes [N, outputs] and the next state, from normalised observations, in torch."""
        return self.network(obs), state

    def decide(self, output: Any, exploration: Exploration, ops: Ops) -> tuple[Any, Any]:
        """Return scores [N, logits], whose best legal ones are taken, and controls [N, C] or None.

        `output` is a NumPy array when acting and a tensor when exporting. `ops` suits it.
        """
        logits, count = self.codec.logit_count, self.codec.control_count
        scores = output[:, :logits]
        controls = ops.tanh(output[:, logits : logits + count]) if count else None
        if count and exploration.noise:
            controls = controls + exploration.noise * ops.normal(controls)
        if exploration.epsilon:
            explores = ops.uniform(output[:, :1]) < exploration.epsilon
            scores = ops.where(explores, ops.uniform(scores), scores)
            controls = ops.where(explores, 2 * ops.uniform(controls) - 1, controls) if count else None
        return scores, controls

    def exploration(self, env_steps: float = math.inf) -> Exploration:
        """Return the config's `epsilon` and `noise`, if it has them, at a step of training; by default at its end."""
        settings = vars(self.config)
        epsilon = value_at(settings.get("epsilon", 0.0), env_steps)
        noise = value_at(settings.get("noise", 0.0), env_steps)
        return Exploration(epsilon=epsilon, noise=noise)

    def step(
        self, obs: Nested, state: Columns, rng: np.random.Generator, exploration: Exploration
    ) -> tuple[Nested, Columns, Columns]:
        """Return actions [N, ...], the next state, and a record for the learner. The policy itself does not change."""
        if exploration.random and not state:
            return self.codec.random(rng, obs), state, {}
        output, next_state = self.predict(obs, state)
        choices, controls = self.draw(output, obs, rng, exploration)
        action = self.codec.random(rng, obs) if exploration.random else self.codec.decode(choices, controls)
        if LAST_CONTROLS in next_state:
            next_state = next_state | {LAST_CONTROLS: self.codec.controls(action)}
        return action, next_state, self.blank_record(state, len(output))

    def predict(self, obs: Nested, state: Columns) -> tuple[Array, Columns]:
        """`outputs` from raw observations, in NumPy."""
        if type(self).outputs is BasePolicy.outputs and "predict" in vars(type(network := self.network)):
            return network.predict(self.normalized(obs)), state
        with torch.no_grad():
            output, next_state = self.outputs(self.tensors(obs), to_tensors(state, self.device), self.legal(obs))
        return output.cpu().numpy(), {name: part.cpu().numpy() for name, part in next_state.items()}

    def draw(
        self, output: Array, obs: Nested, rng: np.random.Generator, exploration: Exploration
    ) -> tuple[Array, Array | None]:
        """Return legal choices [N, D], and controls [N, C] that are not yet clipped."""
        scores, controls = self.decide(output, exploration, NumpyOps(rng))
        return self.codec.best(scores, self.codec.mask_of(obs)), controls

    def blank_record(self, state: Columns, count: int) -> Columns:
        """Return as much of a step's record as follows from the state before it."""
        return {}

    def complete_record(self, record: Columns, action: Nested, reward: Array) -> Columns:
        """Return the record as it is stored, given the actions that were really taken and their rewards."""
        return record

    def act(self, obs: Nested, *, deterministic: bool = True, env_ids: Any = None, reward: Any = None) -> Nested:
        """Return actions [N, ...] for observations [N, ...]; `reward` [N] is what the last ones earned.

        A recurrent policy keeps a state for each of `env_ids` until `reset`. Any thread may call this.
        """
        obs = self._with_mask(nested.map_leaves(np.asarray, obs))
        first = next(nested.named_leaves(obs, "obs"))[1]
        try:
            obs = self._observations.checked(obs, len(first) if first.ndim else 1)
        except ValueError as error:
            raise ValueError(f"{error} `act` takes a batch, so one observation needs a leading axis too.") from None
        for check in self._choice_checks:
            check(obs, None)
        return self.choose(obs, deterministic, streams_of(obs, env_ids), reward)

    def choose(self, obs: Nested, deterministic: bool, env_ids: Array, reward: Array | None) -> Nested:
        """`act` for checked inputs. A policy may define this alone, but then it cannot be exported."""
        exploration = GREEDY if deterministic else self.exploration()
        if not (state := self.initial_state(len(env_ids))):
            return self.step(obs, state, self.rng, exploration)[0]
        with _STATE_LOCK:
            state = self._state_table.get(env_ids, state)
            if LAST_REWARD in state:  # At an episode's start, that reward belongs to the one before.
                state[LAST_REWARD][:] = 0 if reward is None else np.where(self._state_table.holds(env_ids), reward, 0)
            action, state, _ = self.step(obs, state, self.rng, exploration)
            self._state_table.put(env_ids, state)
        return action

    def choose_in_training(
        self, obs: Nested, env_ids: Array, state: Columns, exploration: Exploration
    ) -> tuple[Nested, Columns]:
        """What an actor calls instead of `step` if the class defines `choose`. Return actions and their record."""
        record = self.blank_record(state, len(env_ids)) if state else {}
        action = self.choose(obs, exploration.greedy, env_ids, state.get(LAST_REWARD))
        return self.codec.random(self.rng, obs) if exploration.random else action, record

    def reset(self, env_ids: Any = None) -> None:
        """Forget the running episodes of these streams, or of all."""
        with _STATE_LOCK:
            self._state_table.drop(None if env_ids is None else np.ravel(env_ids))
        if self.memory:
            for stream in list(self.memory) if env_ids is None else np.ravel(env_ids).tolist():
                self.memory.pop(stream, None)

    def recall(self, env_ids: Array, size: int) -> Array:
        """Return each stream's `memory`, float32 [N, size]; zeros at the start of an episode."""
        self._require_own_memory()
        blank = np.zeros(size, np.float32)
        return np.stack([self.memory.get(stream, blank) for stream in env_ids.tolist()])

    def remember(self, env_ids: Array, rows: Array) -> None:
        self._require_own_memory()
        self.memory.update(zip(env_ids.tolist(), rows, strict=True))

    @property
    def chooses_itself(self) -> bool:
        """Whether the class defines `choose`, and so keeps its own state and generator."""
        return type(self).choose is not BasePolicy.choose

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def normalized(self, obs: Nested) -> Nested:
        """Return observations [N, ...] as the networks see them, still in NumPy."""
        normalizer = self.normalizer
        return obs if normalizer is None else normalizer.numpy(obs)

    def tensors(self, obs: Nested) -> Nested:
        """Return observations [N, ...] as the networks see them, on their device."""
        return to_tensors(self.normalized(obs), self.device)

    def legal(self, obs: Nested) -> Tensor | None:
        """Return the legal choices as bool [N, logits], if the observations hold a mask."""
        mask = self.codec.mask_of(obs)
        return None if mask is None else torch.from_numpy(mask).to(self.device)

    def new_encoder(self, space: Space[Any] | None = None) -> Encoder | UserEncoder:
        """Return the encoder that the config asks for, of the observations or of another space."""
        config = self.config
        space = self.observation_space if space is None else space
        if config.encoder is not None:
            return UserEncoder(space, config.encoder, config.encoder_kwargs)
        shape = {key: getattr(config, key) for key in ("convolutions", "channels", "filters", "features")}
        planes = by_path(self.observation_space, config.planes, "agent.planes")
        centres = by_path(self.observation_space, [config.centre], "agent.centre")
        return Encoder(space, planes=planes, centres=centres, **shape)

    def new_network(self, outputs: int) -> Network:
        """Return an encoder followed by the config's hidden layers."""
        encoder = self.new_encoder()
        mlp = MLP(encoder.size, self.config.hidden, outputs, self.config.activation, layer_norm=self.has_layer_norm)
        return Network(encoder, mlp, fused=self.config.fused)

    def _require_own_memory(self) -> None:
        if not self.chooses_itself and self.initial_state(1):
            raise InputError(
                f"{type(self).__name__} does not keep its state in `memory`, so `recall` and `remember` cannot reach "
                "it. Start from `initial_state`, and call `step`, which takes the state and returns the next."
            )

    def _with_mask(self, obs: Nested) -> Nested:
        """Allow every action if the policy was trained with masks from outside the observation, and none is given."""
        space: Any = self.observation_space
        if not has_mask(space) or (isinstance(obs, dict) and ACTION_MASK in obs):
            return obs
        everything = np.ones((count_rows(obs), *space[ACTION_MASK].shape), np.int8)
        return (obs if isinstance(obs, dict) else {"observation": obs}) | {ACTION_MASK: everything}


def _new_normalizer(space: Space[Any], config: AgentConfig) -> Normalizer | None:
    categories = by_path(space, config.planes, "agent.planes") | by_path(space, [config.centre], "agent.centre")
    is_auto = config.normalize_observations == "auto"
    # The user's own encoder is promised the values as they are.
    if not config.normalize_observations or (is_auto and config.encoder is not None):
        if config.subtract_background:
            raise InputError("agent.subtract_background is a way to normalise. Set agent.normalize_observations: true.")
        return None
    return (AutoNormalizer if is_auto else Normalizer)(space, categories, backgrounds=config.subtract_background)


def streams_of(batch: Nested, env_ids: Any) -> Array:
    """Return the given `env_ids` as an array [N], or 0 to N - 1."""
    return np.arange(count_rows(batch)) if env_ids is None else np.asarray(env_ids)
