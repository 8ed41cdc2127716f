"""What REINFORCE and PPO share: an actor-critic for any action space, and collecting its steps."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from relive.agents.base import TAG, BaseAgent
from relive.agents.config import Activation, AgentConfig
from relive.agents.policy import BasePolicy, streams_of
from relive.agents.rollout import Columns, Rollout
from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.core.schedules import Scheduled
from relive.core.settings import NonNegative, Number, Positive
from relive.nets.actions import ActionCodec
from relive.nets.distributions import HALF_LOG_TWO_PI, ILLEGAL, categorical, gaussian, masked
from relive.nets.mlp import MLP, ScaledMLP, require_room_for
from relive.nets.network import Network
from relive.replay.casting import with_shape

_ACTED = "acted"


class OnPolicyConfig(AgentConfig):
    activation: Activation = "tanh"
    """Between the layers."""
    max_grad_norm: Positive | None = 0.5
    """Gradients are scaled down to this norm."""
    entropy_weight: Scheduled = 0.0
    """The reward for an uncertain policy."""
    value_weight: NonNegative = 0.5
    """The weight of the critic's squared error."""
    normalize_advantages: bool = True
    """Standardise them within each batch."""
    initial_log_std: Number = 0.0
    """Of continuous actions, where their range is [-1, 1]."""


class ActorCritic(BasePolicy):
    """Independent categoricals and Gaussians. Actor and critic share the encoder and the GRU, if any."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: OnPolicyConfig) -> None:
        super().__init__(observation_space, action_space, config)
        encoder, codec = self.new_encoder(), self.codec
        self.state_size: int = getattr(config, "gru_size", 0)
        require_room_for(3 * self.state_size * (encoder.size + self.state_size), "agent.gru_size")
        self.gru = nn.GRU(encoder.size, self.state_size, batch_first=True) if self.state_size else None
        width, outputs = encoder.size + self.state_size, codec.logit_count + codec.control_count
        actor = MLP(width, config.hidden, outputs, config.activation).orthogonal(0.01)
        self.actor = Network(encoder, actor, fused=config.fused)
        critic_class = ScaledMLP if config.normalize_rewards else MLP
        self.critic = critic_class(width, config.hidden, 1, config.activation).orthogonal(1.0)
        self.log_std = nn.Parameter(torch.full((codec.control_count,), config.initial_log_std))

    def features(self, obs: Nested, state: Tensor | None) -> Tensor:
        """Encode observations [B * T, ...], T in a row for each state [B, size]. The new states come last."""
        features: Tensor = self.actor.encoder(obs)
        if self.gru is None or state is None:
            return features
        states = self.gru(features.view(len(state), -1, features.shape[1]), state[None].contiguous())[0]
        return torch.cat([features, states.flatten(0, 1)], 1)

    def judge(self, features: Tensor, choices: Tensor, controls: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the log-probability and the entropy [B] of actions."""
        logits, mean = self.actor.mlp(features).tensor_split([self.codec.logit_count], 1)
        log_prob, entropy = categorical(masked(logits, mask), choices, self.codec.columns)
        if self.codec.control_count:
            log_density, spread = gaussian(mean, self.log_std, controls)
            log_prob, entropy = log_prob + log_density, entropy + spread
        return log_prob, entropy

    def choose(self, obs: Nested, deterministic: bool, env_ids: Array, reward: Array | None) -> Nested:
        return self.decide(self.outputs(obs, env_ids), obs, deterministic)

    def outputs(self, obs: Nested, env_ids: Array) -> Array:
        """Return the logits and then the means, [N, logits + C]."""
        return self._step(obs, env_ids) if self.state_size else self.actor.predict(self.normalized(obs))

    def decide(self, output: Array, obs: Nested, deterministic: bool) -> Nested:
        return self.codec.decode(*self.draw(output, obs, deterministic))

    def draw(self, output: Array, obs: Nested, deterministic: bool) -> tuple[Array, Array | None]:
        """Return choices [N, D] and controls [N, C], which are not yet clipped."""
        codec, rng = self.codec, self.rng
        logits, controls = output[:, : codec.logit_count], None
        if codec.control_count:
            controls = output[:, codec.logit_count :].copy()
            if not deterministic:
                spread = np.exp(self.log_std.detach().cpu().numpy())
                controls += spread * rng.standard_normal(controls.shape, np.float32)
        scores = logits if deterministic else logits + rng.gumbel(size=logits.shape)
        return codec.best(scores, codec.mask_of(obs)), controls

    def log_prob(self, output: Array, obs: Nested, choices: Array, controls: Array | None) -> Array:
        """The NumPy twin of `judge`, for what `draw` returned: [N]."""
        codec, mask = self.codec, self.codec.mask_of(obs)
        logits, total = output[:, : codec.logit_count], np.zeros(len(output), np.float32)
        logits = logits if mask is None else np.where(mask, logits, np.float32(ILLEGAL))
        for position, columns in enumerate(codec.columns):
            part = logits[:, columns]
            total += part[np.arange(len(part)), choices[:, position]] - np.logaddexp.reduce(part, axis=1)
        if controls is not None:
            log_std = self.log_std.detach().cpu().numpy()
            noise = (controls - output[:, codec.logit_count :]) * np.exp(-log_std)
            total -= (0.5 * noise**2 + log_std + HALF_LOG_TWO_PI).sum(1)
        return total

    @torch.no_grad()
    def _step(self, obs: Nested, env_ids: Array) -> Array:
        state = torch.from_numpy(self.recall(env_ids, self.state_size)).to(self.device)
        features = self.features(self.tensors(obs), state)
        self.remember(env_ids, features[:, -self.state_size :].cpu().numpy())
        return self.actor.mlp(features).cpu().numpy()


class OnPolicyAgent(BaseAgent):
    """Log-probabilities are worked out in `update`, in one pass, unless steps may arrive late."""

    policy_class = ActorCritic
    default_train: ClassVar[Mapping[str, Any]] = {"update_frequency": 2048}

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], config: Any = None, **options: Any):
        super().__init__(observation_space, action_space, config, **options)
        if self.config.replay:
            raise InputError(f"{type(self).__name__} learns from its latest steps, and takes no `replay` section.")
        self.optimizer = self.new_optimizer(self.policy, eps=1e-5)
        self.rollout = Rollout()
        self._acted: dict[int, Array] = {}
        """By stream: the recurrent state, the unclipped controls and the log-probability of its last action."""
        self._keeps_log_prob = False
        self._keeps_acting = bool(self.policy.state_size or self.policy.codec.control_count)

    @classmethod
    def unsupported(cls, observation_space: Space[Any], action_space: Space[Any]) -> str | None:
        try:
            ActionCodec(action_space)
        except InputError as error:
            return f"cannot act here. {error}".rstrip(".")
        return None

    def select_action(self, obs: Nested, deterministic: bool = False, *, env_ids: Any = None) -> Nested:
        policy, env_ids = self.policy, streams_of(obs, env_ids)
        if not self._keeps_acting:
            return policy.choose(obs, deterministic, env_ids, None)
        state = policy.recall(env_ids, policy.state_size)
        output = policy.outputs(obs, env_ids)
        choices, controls = policy.draw(output, obs, deterministic)
        log_prob = policy.log_prob(output, obs, choices, controls) if self._keeps_log_prob else _unknown(env_ids)
        kept = np.concatenate([state, *([] if controls is None else [controls]), log_prob[:, None]], axis=1)
        self._acted.update(zip(env_ids.tolist(), kept, strict=True))
        return policy.codec.decode(choices, controls)

    def store_transition(
        self,
        obs: Nested,
        action: Nested,
        reward: Any,
        next_obs: Nested,
        terminated: Any,
        truncated: Any,
        *,
        env_ids: Any = None,
        extras: Nested = None,
    ) -> None:
        streams = np.array(streams_of(obs, env_ids))
        reward, ends = with_shape(reward, streams.shape, "reward"), np.logical_or(terminated, truncated)
        with_shape(ends, streams.shape, "terminated and truncated")
        columns = {
            "obs": nested.copy(obs),
            "action": nested.copy(action),
            "reward": np.array(reward, np.float64),
            "next_obs": nested.copy(next_obs),
            "terminated": np.array(terminated, bool),
            "ends": ends,
            "stream": streams,
        }
        if self._keeps_acting:
            has_record = isinstance(extras, Mapping) and _ACTED in extras
            record = extras if has_record else self.acting_record(columns["action"], reward, ends, streams)
            columns[_ACTED] = np.array(record[_ACTED])
        if self.error_watcher is not None:
            columns[TAG] = np.array(extras[TAG])
        self.rollout.add(columns)
        self.env_steps += len(streams)

    def acting_record(self, action: Nested, reward: Array, ends: Array, env_ids: Array) -> dict[str, Array]:
        record = {_ACTED: self._take_acted(env_ids, action)} if self._keeps_acting else {}
        return record | super().acting_record(action, reward, ends, env_ids)

    def expect_late_steps(self) -> None:
        self._keeps_acting = self._keeps_log_prob = True

    def skip_update(self) -> None:
        self.rollout = Rollout()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if any((_ACTED in part) != self._keeps_acting for part in state["rollout"]["parts"]):
            self.skip_update()  # Collected by another kind of source, which kept other things.

    def end_episode(self, env_ids: Any) -> None:
        super().end_episode(env_ids)
        self.rollout.cut(env_ids)

    def take_steps(self, *, finished_only: bool) -> Columns | None:
        """Return the rollout with scaled rewards, and with what acting kept in columns of its own."""
        steps, policy, config = self.rollout.take(finished_only=finished_only), self.policy, self.config
        if steps is None:
            return None
        # A policy that has not learned yet acts alike whatever it sees, so its statistics may change now.
        steps["was_observed"] = policy.normalizer is not None and policy.normalizer.is_undecided
        if steps["was_observed"]:
            self.observe(steps["obs"])
        bound = config.reward_clip or np.inf
        acted = steps.pop(_ACTED, _unknown(steps["reward"])[:, None])
        return steps | {
            "reward": np.clip(config.reward_scale * steps["reward"], -bound, bound),
            "choices": policy.codec.choices(steps["action"]),
            "controls": np.ascontiguousarray(acted[:, policy.state_size : -1]),
            "log_prob": acted[:, -1],
            "mask": policy.codec.mask_of(steps["obs"]),
            "state": acted[:, : policy.state_size] if policy.state_size else None,
        }

    def end_update(self, steps: Columns) -> None:
        # Only now, so that the steps were judged with the statistics that chose them.
        if not steps["was_observed"]:
            self.observe(steps["obs"])

    def fit_critic_to(self, returns: Array) -> float:
        """Scale the critic's outputs for these targets [T]. Return the unit in which its error is measured."""
        critic = self.policy.critic
        if not isinstance(critic, ScaledMLP):
            return 1.0
        critic.fit_scale(returns)
        return float(critic.std) or 1.0

    def pick(self, steps: Columns, name: str, rows: Any = slice(None)) -> Any:
        """Return some rows of a column as tensors, or None if the column is."""
        return None if steps[name] is None else self.tensor(nested.take(steps[name], rows))

    def _take_acted(self, streams: Array, action: Nested) -> Array:
        policy = self.policy
        parts = [policy.recall(streams, policy.state_size), policy.codec.controls(action), _unknown(streams)[:, None]]
        taken = np.concatenate(parts, axis=1)
        acted = np.stack([self._acted.pop(stream, row) for stream, row in zip(streams.tolist(), taken, strict=True)])
        if not policy.codec.control_count:
            return acted
        # A kept draw stands for the action only if clipping it gives that action.
        drawn, given = acted[:, policy.state_size : -1], taken[:, policy.state_size : -1]
        overridden = policy.codec.controls(policy.codec.decode(policy.codec.choices(action), drawn)) != given
        drawn[overridden], acted[overridden.any(1), -1] = given[overridden], np.nan
        return acted


def _unknown(rows: Array) -> Array:
    return np.full(len(rows), np.nan, np.float32)


def standardized(advantage: Tensor) -> Tensor:
    return (advantage - advantage.mean()) / (advantage.std() + 1e-8) if len(advantage) > 1 else advantage
