"""The `env.kwargs` of the env `godot`."""

from typing import Annotated, Any, Self

from pydantic import Field, ValidationError

from relive.core.errors import InputError, suggest
from relive.core.settings import Count, Positive, PositiveCount, Section
from relive.envs.config import EnvConfig

GODOT = "godot"
DEFAULT_PORT = 11_008
MAX_PORT = 65_535
CODE_KEYS = ("env_path", "args")
"""These decide which program runs, so a stored run's need trust."""
CONNECTION_KEYS = ("port", "connect_timeout", "headless", "speedup", "framerate", *CODE_KEYS)
"""These say how the game is reached and not what it is, so they may change on resume."""
_IN_PLACE_OF = {
    "show_window": "Set headless: false instead.",
    "viz": "Set headless: false instead.",
    "n_parallel": "Set system.num_envs instead.",
    "seed": "Set train.seed instead.",
}


def is_godot(env_id: Any) -> bool:
    return isinstance(env_id, str) and env_id.lower() == GODOT


class GodotSettings(Section):
    """docs/godot.md describes each key. Those that the `godot-rl` package has too keep its names."""

    port: Annotated[Count, Field(le=MAX_PORT)] | None = None
    connect_timeout: Annotated[Positive, Field(le=1e6)] | None = None
    env_path: str | None = None
    headless: bool = True
    speedup: Positive | None = None
    action_repeat: PositiveCount | None = None
    framerate: PositiveCount | None = None
    args: list[str] = Field(default_factory=list)
    time_limit: PositiveCount | None = None
    max_episode_steps: PositiveCount | None = None
    interleaved_pixels: bool = False

    @classmethod
    def of(cls, config: EnvConfig) -> Self:
        kwargs = dict(config.kwargs)
        if kwargs.get("render_mode") == "human":
            del kwargs["render_mode"]
            kwargs |= {"headless": False, "speedup": 1, "framerate": None} if kwargs.get("env_path") else {}
        for wrapper in config.wrappers:
            if wrapper.name.rpartition(":")[2] != "TimeLimit" or wrapper.kwargs.keys() != {"max_episode_steps"}:
                raise InputError(
                    "env.wrappers: the agents of a Godot game are no single envs, so TimeLimit is the only wrapper "
                    f"that fits them. Do the work of {wrapper.name} in the game."
                )
            kwargs |= wrapper.kwargs
        try:
            return cls.model_validate(kwargs)
        except ValidationError as error:
            problem = error.errors()[0]
        key = str(problem["loc"][0])
        if key == "render_mode":
            raise InputError("A Godot game draws in its own window, and gives relive no pictures of it.")
        if problem["type"] == "extra_forbidden":
            advice = _IN_PLACE_OF.get(key) or suggest(key, cls.model_fields)
            raise InputError(f"env.kwargs: godot takes no {key!r}. {advice}")
        raise InputError(f"env.kwargs.{key}: {problem['msg']}, got {problem['input']!r:.80}.")

    @property
    def unused_keys(self) -> list[str]:
        """The flags that were set although no game is launched."""
        flags = ("speedup", "action_repeat", "framerate", "args")
        return [] if self.env_path else [key for key in flags if getattr(self, key)]
