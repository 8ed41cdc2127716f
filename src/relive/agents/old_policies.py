"""The acting methods of an earlier release, for subclasses of the built-in policies that were written against them.

Such a subclass gets one of these classes as a further base. It then acts by `choose`, and cannot be exported.
"""

from inspect import isfunction, signature
from typing import Any

import numpy as np
import torch

from relive.agents.common.actor_critic import ACTED, ActorCritic
from relive.agents.common.policy import SUBCLASS_HOOKS, BasePolicy, Exploration
from relive.agents.common.streams import Columns
from relive.agents.dqn import QPolicy
from relive.agents.hybrid_dqn import HybridPolicy
from relive.core import nested
from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.nets.ops import NumpyOps


class OldQPolicy(QPolicy):
    def choose(self, obs: Nested, deterministic: bool, env_ids: Array, reward: Array | None) -> Nested:
        return self.decide(self.network.predict(self.normalized(obs)), obs, deterministic)

    def decide(self, output: Array, obs: Nested, deterministic: bool) -> Nested:  # type: ignore[override]
        return self.epsilon_greedy(output, obs, 0.0 if deterministic else QPolicy.exploration(self).epsilon)

    def choose_in_training(
        self, obs: Nested, env_ids: Array, state: Columns, exploration: Exploration
    ) -> tuple[Nested, Columns]:
        if exploration.greedy:
            return self.choose(obs, True, env_ids, None), {}
        if exploration.random:
            return self.codec.random(self.rng, obs), {}
        return self.epsilon_greedy(self.network.predict(self.normalized(obs)), obs, exploration.epsilon), {}


class OldHybridPolicy(HybridPolicy):
    def choose(self, obs: Nested, deterministic: bool, env_ids: Array, reward: Array | None) -> Nested:
        return self.noisy_best(obs, 0.0 if deterministic else HybridPolicy.exploration(self).noise)

    def choose_in_training(
        self, obs: Nested, env_ids: Array, state: Columns, exploration: Exploration
    ) -> tuple[Nested, Columns]:
        if exploration.greedy:
            return self.choose(obs, True, env_ids, None), {}
        action = self.noisy_best(obs, exploration.noise)
        explores = self.rng.random(len(env_ids)) < (1 if exploration.random else exploration.epsilon)
        nested.put(action, explores, nested.take(self.codec.random(self.rng, obs), explores))
        return action, {}


class OldActorCritic(ActorCritic):
    def choose(self, obs: Nested, deterministic: bool, env_ids: Array, reward: Array | None) -> Nested:
        return self.decide(self.outputs(obs, env_ids), obs, deterministic)

    @torch.no_grad()
    def outputs(self, obs: Nested, env_ids: Array) -> Array:  # type: ignore[override]
        if not self.state_size:
            return self.actor.predict(self.normalized(obs))
        state = torch.from_numpy(self.recall(env_ids, self.state_size)).to(self.device)
        features = self.features(self.tensors(obs), state)
        self.remember(env_ids, features[:, -self.state_size :].cpu().numpy())
        return self.actor.mlp(features).cpu().numpy()

    def decide(self, output: Array, obs: Nested, deterministic: bool) -> Nested:  # type: ignore[override]
        return self.codec.decode(*self.draw(output, obs, deterministic))

    def draw(self, output: Array, obs: Nested, deterministic: bool) -> tuple[Array, Any]:  # type: ignore[override]
        scores, controls = ActorCritic.decide(self, output, Exploration(greedy=deterministic), NumpyOps(self.rng))
        return self.codec.best(scores, self.codec.mask_of(obs)), controls

    def choose_in_training(
        self, obs: Nested, env_ids: Array, state: Columns, exploration: Exploration
    ) -> tuple[Nested, Columns]:
        if not (self.state_size or self.codec.control_count or exploration.is_late):
            return self.choose(obs, exploration.greedy, env_ids, None), {}
        hidden = self.recall(env_ids, self.state_size)
        output = self.outputs(obs, env_ids)
        choices, controls = self.draw(output, obs, exploration.greedy)
        log_prob = (
            self.log_prob(output, obs, choices, controls) if exploration.is_late else np.full(len(output), np.nan)
        )
        parts = [part for part in (hidden, controls, log_prob) if part is not None]
        return self.codec.decode(choices, controls), {ACTED: np.column_stack(parts).astype(np.float32)}


_OLD_FORMS = {QPolicy: OldQPolicy, HybridPolicy: OldHybridPolicy, ActorCritic: OldActorCritic}
_GONE = ("epsilon_greedy", "noisy_best")
_NEW = ("decide", "draw", "outputs", "predict", "step")


def _give_old_methods(cls: type[BasePolicy]) -> None:
    built_in = next((each for each in _OLD_FORMS if issubclass(cls, each)), None)
    if built_in is None:
        return
    own: dict[str, Any] = {}
    for each in reversed(cls.__mro__):
        if not each.__module__.startswith("relive."):
            own |= vars(each)
    new = [name for name in _NEW if name in own and _has_new_form(name, own[name])]
    old = [name for name in (*_GONE, *_NEW) if name in own and name not in new]
    if issubclass(cls, _OLD_FORMS[built_in]) or not (old or ("choose" in own and not new)):
        return
    if new:
        raise InputError(
            f"{cls.__name__} mixes the old `{old[0]}` with the new `{new[0]}`. Use `decide` and `outputs`."
        )
    bases = list(cls.__bases__)
    last = max(index for index, base in enumerate(bases) if issubclass(base, built_in))
    bases.insert(last + 1, _OLD_FORMS[built_in])
    cls.__bases__ = tuple(base for base in bases if base is not built_in)


def _has_new_form(name: str, method: Any) -> bool:
    if not isfunction(method) or "deterministic" in signature(method).parameters:
        return False
    try:
        signature(method).bind(*signature(getattr(BasePolicy, name)).parameters)
    except TypeError:
        return False
    # Both forms of `decide` have three arguments.
    return name != "decide" or "obs" not in signature(method).parameters


SUBCLASS_HOOKS.append(_give_old_methods)
