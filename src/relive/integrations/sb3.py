"""Our storage under Stable-Baselines3's off-policy algorithms."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch.nn import functional

from relive.core import nested
from relive.core.imports import requiring_extra
from relive.core.nested import Array, Nested
from relive.replay import TransitionBatch, get_buffer_class

with requiring_extra("sb3"):
    from stable_baselines3 import DQN
    from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
    from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples

__all__ = ["PrioritizedDQN", "SB3ReplayBuffer"]


class SB3ReplayBuffer(ReplayBuffer):
    """A `replay_buffer_class` with n-step returns for any observation space. `buffer` is the store inside.

    `replay_buffer_kwargs` takes `n_steps`, `gamma` and the other arguments of our transition buffers.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        buffer_name: str = "ReplayBuffer",
        **options: Any,
    ) -> None:
        # Not the parent's, which would allocate its own arrays.
        BaseBuffer.__init__(self, buffer_size, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False  # Each observation is stored once anyway.
        self.handle_timeout_termination = handle_timeout_termination
        self._knows_gamma = "gamma" in options
        # Stable-Baselines3 seeds the global generator, so the model's seed reaches us through it.
        seed = options["seed"] if "seed" in options else int(np.random.randint(2**31))  # noqa: NPY002
        self._options = {"n_step": n_steps, "seed": seed} | options
        self._buffer_name = buffer_name
        self._own_reward_rule: Any = None
        self.reset()
        self._require_gamma()

    def reset(self) -> None:
        super().reset()
        self.buffer: Any = get_buffer_class(self._buffer_name)(self.buffer_size, **self._options)  # type: ignore[call-arg]

    def size(self) -> int:
        return len(self.buffer)

    def add(
        self, obs: Any, next_obs: Any, action: Array, reward: Array, done: Array, infos: list[dict[str, Any]]
    ) -> None:
        ended = np.asarray(done, bool)
        timed_out = (
            np.array([info.get("TimeLimit.truncated", False) for info in infos]) & self.handle_timeout_termination
        )
        dtype = self._maybe_cast_dtype(self.action_space.dtype)
        action = np.asarray(action, dtype).reshape(len(ended), self.action_dim)
        self.buffer.add(self._shaped(obs), action, reward, self._shaped(next_obs), ended & ~timed_out, ended)
        # Callbacks read these. As in Stable-Baselines3, a position holds one step of every env.
        laps, self.pos = divmod(self.buffer.added // self.n_envs, max(self.buffer_size // self.n_envs, 1))
        self.full = laps > 0

    def sample(self, batch_size: int, env: Any = None) -> Any:
        return self.sample_with_batch(batch_size, env)[0]

    def sample_with_batch(self, batch_size: int, env: Any = None) -> tuple[Any, TransitionBatch]:
        """Return Stable-Baselines3's samples, and our batch with their ids and weights."""
        self._require_gamma()
        if env is None or not env.norm_reward:
            if self._own_reward_rule is not None:
                (self.buffer.reward_scale, self.buffer.reward_clip), self._own_reward_rule = self._own_reward_rule, None
        else:
            self._own_reward_rule = self._own_reward_rule or (self.buffer.reward_scale, self.buffer.reward_clip)
            # Each step's reward is normalised before the sum, as it would be with one step.
            self.buffer.reward_scale = float((env.ret_rms.var + env.epsilon) ** -0.5)
            self.buffer.reward_clip = float(env.clip_reward) if np.isfinite(env.clip_reward) else None
        batch = self.buffer.sample(batch_size)
        obs, next_obs = (self._normalize_obs(part, env) for part in (batch.obs, batch.next_obs))
        columns = (batch.terminated.astype(np.float32), batch.reward, batch.discount)
        *tensors, discounts = nested.map_leaves(
            lambda array: self.to_torch(array, copy=False),
            (obs, batch.action, next_obs, *nested.take(columns, np.s_[:, None])),
        )
        samples: Any = DictReplayBufferSamples if isinstance(obs, dict) else ReplayBufferSamples
        return samples(*tensors, discounts if self._knows_gamma else None), batch

    def _shaped(self, obs: Nested) -> Nested:
        space: Any = self.observation_space
        shape: Any = self.obs_shape
        if isinstance(space, spaces.Dict):
            return {key: np.asarray(obs[key], part.dtype).reshape(-1, *shape[key]) for key, part in space.items()}
        return np.asarray(obs, space.dtype).reshape(-1, *shape)

    def _require_gamma(self) -> None:
        if self.buffer.n_step > 1 and not self._knows_gamma:
            raise ValueError("gamma: n-step returns need the model's, so add it to replay_buffer_kwargs")


class PrioritizedDQN(DQN):
    """Stable-Baselines3's DQN with prioritized replay. `replay_buffer_kwargs` takes `alpha`, `beta0` and so on."""

    def _setup_model(self) -> None:
        self.replay_buffer_class = SB3ReplayBuffer
        n_steps = max(self.n_steps, self.replay_buffer_kwargs.get("n_steps", 1))
        own = {"gamma": self.gamma, "n_steps": n_steps}
        self.replay_buffer_kwargs = {"buffer_name": "PrioritizedReplayBuffer"} | self.replay_buffer_kwargs | own
        # The buffer has `n_steps` now. Left in place, it would be reported as ignored.
        self.n_steps = 1
        super()._setup_model()
        self.n_steps = n_steps

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        store, optimizer = self.replay_buffer, self.policy.optimizer
        assert isinstance(store, SB3ReplayBuffer)
        # A loaded buffer brings the settings of the model that saved it.
        store.buffer.gamma, store.buffer.n_step = self.gamma, self.n_steps
        self.policy.set_training_mode(True)
        self._update_learning_rate(optimizer)
        for _ in range(gradient_steps):
            samples, batch = store.sample_with_batch(batch_size, self._vec_normalize_env)
            with torch.no_grad():
                next_value = self.q_net_target(samples.next_observations).amax(1, keepdim=True)
            target = samples.rewards + samples.discounts * next_value
            q = self.q_net(samples.observations).gather(1, samples.actions.long())
            loss = (store.to_torch(batch.weight[:, None]) * functional.huber_loss(q, target, reduction="none")).mean()
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
            optimizer.step()
            store.buffer.update_priorities(batch.ids, target - q)
            self.logger.record_mean("train/loss", loss.item())
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
