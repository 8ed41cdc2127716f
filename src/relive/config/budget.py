"""Which limit ends a run: steps, seconds, or whichever comes first."""

from collections.abc import Sequence

from relive.config.layers import Layer
from relive.config.run_sections import TrainConfig

_KEYS_OF_EVERY_STORED_CONFIG = TrainConfig.model_fields.keys() - {
    "max_seconds",
    "step_limit",
    "choose_settings",
    "trackers",
}


def implied_step_limit(layers: Sequence[Layer], *, is_offline: bool) -> dict[str, bool]:
    """Return `train.step_limit` as the user's own layers imply it, or nothing if they set it or name no limit."""
    own = [layer.data for layer in layers if not layer.is_preset]
    train = {key: value for data in own for key, value in data.get("train", {}).items()}
    sets_total = any("updates" in data.get("offline", {}) for data in own) if is_offline else "total_timesteps" in train
    if "step_limit" in train or not (sets_total or "max_seconds" in train):
        return {}
    return {"step_limit": sets_total or train["max_seconds"] is None}


def is_chosen(key: str, layers: Sequence[Layer]) -> bool:
    """Say whether a layer sets this key of `train`. A whole config was written by relive, not chosen."""
    return any(layer.has(["train", key]) and not is_whole(layer) for layer in layers)


def is_whole(layer: Layer) -> bool:
    """Say whether a layer lists every key, as a stored config does."""
    return bool(layer.data.get("train", {}).keys() >= _KEYS_OF_EVERY_STORED_CONFIG)
