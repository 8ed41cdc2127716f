"""The opponents that are in play, and their moves for a batch of games."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from relive.agents.common.actor_critic import ActorCritic
from relive.agents.dqn import QPolicy
from relive.core import nested
from relive.core.nested import Array, Nested
from relive.league.games.scripted import scripted_player
from relive.nets.fused.stacked import StackedMLPs
from relive.spaces.batches import layout_of

CURRENT = "current"


class Opponents:
    """All play one side's spaces. They draw their actions as they would in training."""

    def __init__(self, policy: Any, rng: np.random.Generator) -> None:
        """`policy` is copied for each set of weights, and otherwise left alone."""
        self._template, self._rng = deepcopy(policy).cpu(), rng
        self._template.reset()
        self._actions = layout_of(policy.action_space, "action")
        self._players: dict[str, Any] = {}
        self._slots: dict[str, int] = {}
        self._stack: StackedMLPs | None = None
        self._can_stack = _mlp_network(self._template) is not None

    def hold(self, weights: Mapping[str, Any], in_play: Collection[str]) -> None:
        """Take opponents by name, with None as a scripted one's weights. Of the others, keep those `in_play`."""
        before = self._players
        self._players = {name: player for name, player in before.items() if name in weights or name in in_play}
        for name in weights:
            if name not in before:
                self._players[name] = self._new_player(name, weights[name])
        if CURRENT in weights and CURRENT in before:
            before[CURRENT].load_state_dict(weights[CURRENT])
        if not self._can_stack:
            return
        mlps = {name: network.mlp for name, player in self._players.items() if (network := _network(player))}
        if mlps.keys() != self._slots.keys():
            self._slots = {name: slot for slot, name in enumerate(mlps)}
            self._stack = StackedMLPs(list(mlps.values())) if mlps else None
        elif CURRENT in mlps and self._stack is not None:
            self._stack.copy_in(self._slots[CURRENT], mlps[CURRENT])

    def act(self, names: Sequence[str], obs: Nested, streams: Array, reward: Array) -> Nested:
        """Return actions [N, ...]; row n of `obs` [N, ...] is played by `names[n]`."""
        distinct = dict.fromkeys(names)
        if len(distinct) == 1:
            return self._act_alone(names[0], obs, streams, reward)
        if distinct.keys() <= self._slots.keys():
            return self._act_stacked(names, obs)
        actions, by_row = self._actions.zeros(len(names)), np.array(names)
        if len(rows := np.flatnonzero([name in self._slots for name in names])):
            nested.put(actions, rows, self._act_stacked(by_row[rows].tolist(), nested.take(obs, rows)))
        for name in distinct:
            if name not in self._slots:
                rows = np.flatnonzero(by_row == name)
                nested.put(actions, rows, self._act_alone(name, nested.take(obs, rows), streams[rows], reward[rows]))
        return actions

    def end_game(self, name: str, streams: range) -> None:
        if name in self._players:
            self._players[name].reset(streams)

    def _new_player(self, name: str, weights: Any) -> Any:
        if weights is None:
            player: Any = scripted_player(name, self._template.observation_space, self._template.action_space)
        else:
            player = deepcopy(self._template)
            player.load_state_dict(weights)
        player.rng = self._rng
        return player

    def _act_alone(self, name: str, obs: Nested, streams: Array, reward: Array) -> Nested:
        player = self._players[name]
        return player.choose(obs, False, streams, reward) if hasattr(player, "choose") else player.act(obs)

    def _act_stacked(self, names: Sequence[str], obs: Nested) -> Nested:
        assert self._stack is not None
        speaker, slots = self._players[names[0]], np.array([self._slots[name] for name in names])
        output = self._stack.forward(_network(speaker).encoder.numpy(obs), slots)
        return speaker.codec.decode(*speaker.draw(output, obs, self._rng, speaker.exploration()))


def _network(player: Any) -> Any:
    if getattr(getattr(player, "normalizer", None), "is_active", False):
        return None
    return player.actor if type(player) is ActorCritic else player.network if type(player) is QPolicy else None


def _mlp_network(policy: Any) -> Any:
    """Return the network, if its MLP's weights are all that two snapshots' actions differ by."""
    network = _network(policy)
    if (
        network is None
        or not network.program_for(network.encoder.input_shape)
        or len(network.chain()) > 1
        or network.mlp.norms
    ):
        return None
    return None if policy.codec.control_count or getattr(policy, "state_size", 0) else network
