"""Any action space as D choices, counted from 0, and C controls, scaled to [-1, 1] where they are bounded."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from relive.core.errors import InputError
from relive.core.nested import Array, Nested
from relive.spaces.batches import layout_of
from relive.spaces.leaves import (
    MAX_INTEGER_VALUES,
    assemble,
    choices_of,
    count_rows,
    is_choice,
    is_control,
    leaf_at,
    leaf_spaces,
)
from relive.spaces.masks import MaskReader


class ActionCodec:
    """Converts between actions and what networks put out. `open_range` is `agent.action_range`."""

    def __init__(self, space: Space[Any], open_range: Sequence[float] | None = None) -> None:
        self._space, self._leaves = space, list(leaf_spaces(space))
        sizes, lowest, low, high = list[int](), list[int](), list[float](), list[float]()
        for _, leaf in self._leaves:
            if isinstance(leaf, spaces.Box) and is_control(leaf):
                low, high = [*low, *leaf.low.flat], [*high, *leaf.high.flat]
            elif not is_choice(leaf):
                raise _refusal(leaf)
            else:
                leaf_sizes, leaf_lowest = choices_of(leaf)
                sizes, lowest = [*sizes, *leaf_sizes], [*lowest, *leaf_lowest]
        self.sizes, self.lowest = np.array(sizes, np.int64), np.array(lowest, np.int64)
        self.logit_count, self.control_count = int(self.sizes.sum()), len(low)
        self._masks = MaskReader(space)
        self.columns = self._masks.columns
        """Where each choice lies among the logits, and in an action mask."""
        self._low, self._high = np.array(low, float), np.array(high, float)
        has_low, has_high = np.abs(self._low) < 1e30, np.abs(self._high) < 1e30
        self.is_bounded = bool((has_low & has_high).all())
        # Without a range, controls start next to the one bound that there is.
        start = np.where(has_low, self._low, np.where(has_high, self._high - 2, -1))
        open_low, open_high = open_range or (start, start + 2)
        ends_low = np.where(has_low & has_high, self._low, open_low)
        ends_high = np.where(has_low & has_high, self._high, open_high)
        self._centre, self._radius = (ends_high + ends_low) / 2, (ends_high - ends_low) / 2
        self.scaling = self._centre, self._radius, self._low, self._high
        """Each [C]: a control becomes centre + radius * control, clipped to the bounds."""
        self._divisor = np.where(self._radius > 0, self._radius, 1)
        self._is_plain_control = isinstance(space, spaces.Box) and is_control(space) and not self._centre.any()
        self._is_plain_choice = isinstance(space, spaces.Discrete) and lowest == [0] and space.dtype == np.int64

    def decode(self, choices: Array | None, controls: Array | None) -> Nested:
        """Return actions [N, ...] within the space, from choices [N, D] and controls [N, C]."""
        if self._is_plain_choice and choices is not None:
            return choices[:, 0]
        rest: dict[bool, Any] = {}
        if choices is not None:
            rest[False] = choices + self.lowest
        if controls is not None:
            rest[True] = np.minimum(np.maximum(self._centre + self._radius * controls, self._low), self._high)
        leaves = []
        for _, leaf in self._leaves:
            is_box, width = is_control(leaf), math.prod(leaf.shape or ())
            leaves.append(rest[is_box][:, :width].reshape(-1, *leaf.shape or ()).astype(leaf.dtype))
            rest[is_box] = rest[is_box][:, width:]
        return assemble(self._space, iter(leaves))

    def choices(self, action: Nested) -> Array:
        """Return int64 [N, D] from actions [N, ...]. Refuses one outside the space."""
        is_plain = self._is_plain_choice and type(action) is np.ndarray and action.dtype == np.int64
        # As unsigned numbers, negative ones are too large as well.
        if is_plain and action.ndim == 1 and not np.count_nonzero(action.view(np.uint64) >= self.logit_count):
            return action[:, None]
        given = self._joined(action, boxes=False)
        is_valid = (given >= self.lowest) & (given < self.lowest + self.sizes)
        if given.dtype.kind == "f":
            is_valid &= given == np.floor(given)
        if not is_valid.all():
            raise InputError(f"An action, {given[~is_valid][0]}, lies outside the action space {self._space}.")
        return given.astype(np.int64) - self.lowest

    def controls(self, action: Nested) -> Array:
        """Return float32 [N, C] from actions [N, ...]."""
        if self._is_plain_control and np.ndim(action) == 2:
            return np.divide(action, self._divisor, dtype=np.float32)
        return ((self._joined(action, boxes=True) - self._centre) / self._divisor).astype(np.float32)

    def checked(self, action: Nested, rows: int, name: str) -> Nested:
        """Return actions [rows, ...] that came from elsewhere as arrays, or refuse them."""
        try:
            action = layout_of(self._space, "action").checked(action, rows)
            self.choices(action)
            given, slack = self._joined(action, boxes=True), 1e-5 * self._radius
            if not ((self._low - slack <= given) & (given <= self._high + slack)).all():
                raise ValueError(f"An action lies outside the action space {self._space}.")
        except ValueError as error:
            raise InputError(f"{name}: {error}") from None
        return action

    def mask_of(self, obs: Nested) -> Array | None:
        """Return the legal choices as bool [N, logits], if the observation says. None legal counts as all."""
        return self._masks.of_observations(obs)

    def best(self, scores: Array, mask: Array | None) -> Array:
        """Return the legal choices [N, D] with the highest `scores` [N, logits]."""
        if mask is not None:
            scores = np.where(mask, scores, -np.inf)
        if len(self.columns) == 1:
            return scores.argmax(1, keepdims=True)
        choices = np.empty((len(scores), len(self.columns)), np.int64)
        for position, columns in enumerate(self.columns):
            choices[:, position] = scores[:, columns].argmax(1)
        return choices

    def random(self, rng: np.random.Generator, obs: Nested) -> Nested:
        """Return one uniformly drawn legal action for each observation [N, ...]."""
        rows = count_rows(obs)
        choices = self.best(rng.random((rows, self.logit_count)), self.mask_of(obs))
        return self.decode(choices, rng.uniform(-1, 1, (rows, self.control_count)) if self.control_count else None)

    def _joined(self, action: Nested, *, boxes: bool) -> Array:
        rows = count_rows(action)
        parts = [
            np.reshape(leaf_at(action, path), (rows, -1)) for path, leaf in self._leaves if is_control(leaf) == boxes
        ]
        return parts[0] if len(parts) == 1 else np.concatenate([np.zeros((rows, 0)), *parts], axis=1)


def _refusal(space: Space[Any]) -> InputError:
    if isinstance(space, spaces.Box):
        return InputError(
            f"The actions of {space} have over {MAX_INTEGER_VALUES:,} values each, too many to choose among. "
            "Make it a float32 Box, and round the action in `step`."
        )
    return InputError(f"No built-in agent acts in {space}. Use Discrete, MultiDiscrete, MultiBinary or Box.")
