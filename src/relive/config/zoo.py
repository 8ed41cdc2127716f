"""Reads the hyperparameter files of RL Baselines3 Zoo, which hold one Stable-Baselines3 entry for each env."""

import ast
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from relive.core.errors import InputError, suggest
from relive.envs.making.lookup import ATARI_IDS

_OFF_POLICY = {"buffer_size": 1_000_000, "learning_starts": 100, "gradient_steps": 1, "gamma": 0.99, "n_steps": 1}
_SB3_DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": {"learning_rate": 3e-4, "n_steps": 2048, "batch_size": 64, "n_epochs": 10, "gamma": 0.99}
    | {"gae_lambda": 0.95, "clip_range": 0.2, "ent_coef": 0.0, "vf_coef": 0.5, "max_grad_norm": 0.5},
    "dqn": _OFF_POLICY
    | {"learning_rate": 1e-4, "batch_size": 32, "tau": 1.0, "train_freq": 4, "target_update_interval": 10_000}
    | {"exploration_fraction": 0.1, "exploration_initial_eps": 1.0, "exploration_final_eps": 0.05, "max_grad_norm": 10},
    "sac": _OFF_POLICY | {"learning_rate": 3e-4, "batch_size": 256, "tau": 0.005, "train_freq": 1, "ent_coef": "auto"},
}
"""What an entry means by the keys that it leaves out."""
_TELLTALES = {
    "ppo": {"n_epochs", "clip_range", "gae_lambda", "vf_coef"},
    "dqn": {"exploration_fraction", "exploration_final_eps", "exploration_initial_eps"},
    "sac": {"target_entropy"},
}
_OTHER_ALGORITHMS = ("a2c", "ars", "crossq", "ddpg", "her", "ppo_lstm", "qrdqn", "td3", "tqc", "trpo")
_SAME_NAME = ("gamma", "batch_size", "max_grad_norm", "gae_lambda", "learning_starts", "tau")
_PPO_NAMES = {
    "n_epochs": "epochs",
    "ent_coef": "entropy_weight",
    "vf_coef": "value_weight",
    "normalize_advantage": "normalize_advantages",
}
_NO_EFFECT = ("verbose", "optimize_memory_usage", "handle_timeout_termination", "online_sampling", "copy_info_dict")
_ZOOS_OWN_PACKAGES = ("stable_baselines3", "sb3_contrib", "rl_zoo3", "rl_zoo", "utils")


def is_zoo_file(data: Mapping[Any, Any]) -> bool:
    """Say whether a file is keyed by env, with the run's length in its entries."""
    return any(isinstance(entry, dict) and "n_timesteps" in entry for entry in data.values())


def from_zoo(entries: Mapping[Any, Any], path: Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return one entry as a config. `overrides` choose the env and agent, and may change its length and env count."""
    env_id = overrides.get("env", {}).get("id")
    key = _entry_for(env_id, [str(key) for key, entry in entries.items() if isinstance(entry, dict)], path)
    entry = dict(entries[key])
    algorithm = _algorithm(overrides.get("agent", {}).get("name"), entry, path)
    try:
        translation = _Translation(algorithm, env_id or key, entry, overrides)
    except (ValueError, TypeError, SyntaxError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path}, entry {key}: {str(error).rstrip('.')}.") from None
    if translation.ignored:
        ignored = ", ".join(translation.ignored)
        warnings.warn(f"{path}, entry {key}: relive has no equivalent of {ignored}, and goes on without.", stacklevel=2)
    return translation.config


def _entry_for(env_id: Any, keys: list[str], path: Path) -> str:
    if env_id is None:
        if len(keys) == 1 and keys[0] not in ("atari", "default"):
            return keys[0]
        raise InputError(f"{path} is an RL Zoo file. Choose its entry with --env ID, from: {', '.join(keys)}.")
    env_id = str(env_id).rpartition(":")[2]
    if env_id in keys:
        return str(env_id)
    if "atari" in keys and ATARI_IDS.search(env_id):
        return "atari"
    for key in keys:
        if key.rpartition("-v")[0] == env_id.rpartition("-v")[0] != "":
            warnings.warn(f"{path} has no entry for {env_id}, so that of {key} is used.", stacklevel=2)
            return key
    if "default" in keys:
        return "default"
    raise InputError(f"{path} has no entry for {env_id}. {suggest(env_id, keys)}")


def _algorithm(chosen: Any, entry: Mapping[str, Any], path: Path) -> str:
    """An entry does not name its algorithm. The Zoo goes by the file's name."""
    stem = path.stem.lower()
    by_name = [name for name in _SB3_DEFAULTS if name in re.split(r"[\W_]", stem)]
    by_keys = [name for name, keys in _TELLTALES.items() if keys & entry.keys()]
    if "ent_coef" in entry and entry.keys() & {"buffer_size", "tau", "train_freq", "learning_starts"}:
        by_keys.append("sac")
    guesses = [] if stem in _OTHER_ALGORITHMS else by_name or by_keys
    name = str(chosen or next(iter(guesses), "")).lower()
    if name not in _SB3_DEFAULTS:
        raise InputError(f"{path} is an RL Zoo file. Say with --agent whether to read it for ppo, dqn or sac.")
    return name


class _Translation:
    """Takes each key out of an entry as it is put into `config`. What is left over ends up in `ignored`."""

    def __init__(self, algorithm: str, env_id: str, entry: dict[str, Any], overrides: Mapping[str, Any]) -> None:
        self.ignored: list[str] = []
        self._entry = _SB3_DEFAULTS[algorithm] | entry
        self._agent: dict[str, Any] = {"name": algorithm}
        self._env: dict[str, Any] = {"id": env_id, "kwargs": self._arguments("env_kwargs"), "wrappers": []}
        self._replay: dict[str, Any] = {}
        # As in the Zoo, schedules span the run that is asked for, and rollouts grow with its envs.
        steps = overrides.get("train", {}).get("total_timesteps", self._count("n_timesteps", 100_000))
        envs = overrides.get("system", {}).get("num_envs", self._count("n_envs", 1))
        self._steps, self._envs = int(steps), int(envs)
        self._train: dict[str, Any] = {"total_timesteps": self._steps}
        self._agent |= {key: self._entry.pop(key) for key in _SAME_NAME if key in _SB3_DEFAULTS[algorithm]}
        self._agent["learning_rate"] = self._schedule("learning_rate")
        self._networks(algorithm)
        self._wrappers()
        {"ppo": self._ppo, "dqn": self._dqn, "sac": self._sac}[algorithm]()
        self._ignore(self._entry, "")
        self.config = {
            "name": f"{env_id}-{algorithm}",
            "env": self._env,
            "system": {"num_envs": self._envs},
            "agent": self._agent,
            "replay": self._replay,
            "train": self._train,
        }

    def _ppo(self) -> None:
        self._agent |= {ours: self._entry.pop(theirs) for theirs, ours in _PPO_NAMES.items() if theirs in self._entry}
        self._agent["clip_range"] = self._schedule("clip_range")
        self._train["update_frequency"] = self._count("n_steps") * self._envs

    def _dqn(self) -> None:
        self._off_policy()
        self._agent |= {"double": False, "dueling": False}
        self._agent["target_update_interval"] = self._count("target_update_interval")
        self._agent["epsilon"] = {
            "start": self._entry.pop("exploration_initial_eps"),
            "end": self._entry.pop("exploration_final_eps"),
            "steps": max(1, round(float(self._entry.pop("exploration_fraction")) * self._steps)),
        }

    def _sac(self) -> None:
        self._off_policy()
        coefficient = str(self._entry.pop("ent_coef"))  # A number, `auto`, or `auto_0.1` to say where it starts.
        self._agent["learn_temperature"] = coefficient.startswith("auto")
        self._agent["temperature"] = float(coefficient.removeprefix("auto").removeprefix("_") or 1)
        self._agent["max_grad_norm"] = None
        if (target := self._entry.pop("target_entropy", "auto")) != "auto":
            self._agent["target_entropy"] = target
        if self._entry.get("target_update_interval") == 1:
            del self._entry["target_update_interval"]

    def _off_policy(self) -> None:
        frequency = _literal(self._entry.pop("train_freq"), "train_freq")
        count, unit = frequency if isinstance(frequency, list | tuple) else (frequency, "step")
        gradient_steps = self._count("gradient_steps")
        if unit != "step":
            self.ignored.append("train_freq in episodes (there is one gradient step for each env step)")
            count, gradient_steps = 1, -1
        self._train["update_frequency"] = steps = int(count) * self._envs
        self._train["gradient_steps"] = steps if gradient_steps == -1 else gradient_steps
        self._replay |= {"buffer_name": "ReplayBuffer", "capacity": self._count("buffer_size")}
        self._replay["n_step"] = self._count("n_steps")
        options = self._arguments("replay_buffer_kwargs")
        if str(self._entry.get("replay_buffer_class")).endswith("HerReplayBuffer"):
            del self._entry["replay_buffer_class"]
            goals = options.pop("n_sampled_goal", 4)
            self._replay["buffer_name"] = "HindsightReplayBuffer"
            self._replay["strategy"] = options.pop("goal_selection_strategy", "future")
            self._replay["relabel_fraction"] = goals / (goals + 1)
        self._ignore(options, "replay_buffer_kwargs.")

    def _networks(self, algorithm: str) -> None:
        policy, options = self._entry.pop("policy", "MlpPolicy"), self._arguments("policy_kwargs")
        if policy not in ("MlpPolicy", "CnnPolicy", "MultiInputPolicy"):
            self.ignored.append(f"policy {policy}")
        self._agent["convolutions"] = policy != "MlpPolicy"
        default = [256, 256] if algorithm == "sac" else [] if policy == "CnnPolicy" else [64, 64]
        self._agent["hidden"] = self._widths(options.pop("net_arch", default))
        self._agent["activation"] = "tanh" if algorithm == "ppo" else "relu"
        if "activation_fn" in options:
            activation = str(options.pop("activation_fn")).rpartition(".")[2]
            self._agent["activation"] = "tanh" if activation == "Tanh" else "relu"
            if activation not in ("Tanh", "ReLU"):
                self.ignored.append(f"activation_fn {activation} (ReLU is used)")
        # With gSDE, log_std_init sizes another kind of noise, and would leave ours far too small.
        if algorithm == "ppo" and "log_std_init" in options and not self._entry.get("use_sde"):
            self._agent["initial_log_std"] = options.pop("log_std_init")
        self._ignore(options, "policy_kwargs.")
        normalize = _literal(self._entry.pop("normalize", False), "normalize")
        options = dict(normalize) if isinstance(normalize, dict) else {"norm_obs": bool(normalize)}
        self._agent["normalize_observations"] = options.pop("norm_obs", True)
        options.pop("norm_reward", None)  # Our agents scale rewards anyway.
        self._ignore(options, "normalize.")

    def _widths(self, layers: Any) -> list[Any]:
        """`net_arch` is widths, `dict(pi=..., vf=...)`, or shared widths followed by such a dict."""
        widths = []
        for layer in [layers] if isinstance(layers, dict) else layers:
            if not isinstance(layer, dict):
                widths.append(layer)
                continue
            widths += layer.get("pi", [])
            if any(list(other) != list(layer.get("pi", [])) for other in layer.values()):
                self.ignored.append("a critic with other widths than the actor's")
        return widths

    def _wrappers(self) -> None:
        wrappers = self._entry.pop("env_wrapper", None) or []
        for wrapper in wrappers if isinstance(wrappers, list) else [wrappers]:
            ((name, kwargs),) = (wrapper if isinstance(wrapper, dict) else {wrapper: None}).items()
            module, _, cls = name.rpartition(".")
            package = module.partition(".")[0]
            if cls == "AtariWrapper":
                self._atari(kwargs or {})
            elif package in _ZOOS_OWN_PACKAGES:
                self.ignored.append(f"env_wrapper {name}")
            else:
                name = cls if package in ("gym", "gymnasium") else f"{module}:{cls}"
                self._env["wrappers"].append({"name": name, "kwargs": kwargs or {}})
        if (frames := self._count("frame_stack", 1)) > 1:
            self._env["wrappers"].append({"name": "FrameStackObservation", "kwargs": {"stack_size": frames}})
            if "buffer_size" in self._entry and "replay_buffer_class" not in self._entry:
                self._replay["frame_stack"] = frames

    def _atari(self, kwargs: Mapping[str, Any]) -> None:
        self._env["kwargs"] = {"frameskip": 1} | self._env["kwargs"]  # The wrapper skips the frames.
        self._env["wrappers"].append({"name": "AtariPreprocessing"})
        self._agent["reward_clip"] = 1
        self.ignored.append("AtariWrapper's FIRE on reset and episodes of one life")
        self._ignore(kwargs, "AtariWrapper.")

    def _schedule(self, key: str) -> Any:
        value = self._entry.pop(key)
        if isinstance(value, str) and value.startswith("lin_"):
            return {"start": float(value.removeprefix("lin_")), "end": 0.0, "steps": self._steps}
        return value

    def _count(self, key: str, default: int | None = None) -> int:
        value = self._entry.pop(key, default)
        try:
            return int(float(value))
        except (TypeError, ValueError):
            raise ValueError(f"{key}: expected a number, got {value!r}") from None

    def _arguments(self, key: str) -> dict[str, Any]:
        value = _literal(self._entry.pop(key, None), key) or {}
        if not isinstance(value, dict):
            raise ValueError(f"{key}: expected dict(...), got {value!r}")
        return dict(value)

    def _ignore(self, options: Mapping[str, Any], prefix: str) -> None:
        is_on = (key for key, value in options.items() if value is not None and (value or key != "use_sde"))
        self.ignored += [f"{prefix}{key}" for key in is_on if key not in _NO_EFFECT]


def _literal(value: Any, key: str) -> Any:
    """Read the Python that the Zoo keeps in strings, without running it."""
    try:
        return _value_of(ast.parse(value.strip(), mode="eval").body) if isinstance(value, str) else value
    except (ValueError, SyntaxError):
        raise ValueError(f"{key} may hold only dict(...), lists, numbers and names, got {value!r:.80}") from None


def _value_of(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {keyword.arg: _value_of(keyword.value) for keyword in keywords}
        case ast.Dict(keys=keys, values=values):
            return {ast.literal_eval(key): _value_of(item) for key, item in zip(keys, values, strict=True)}  # type: ignore[arg-type]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value_of(item) for item in items]
        case ast.Name() | ast.Attribute():
            return ast.unparse(node)  # Such as nn.ReLU, which stays a name.
    return ast.literal_eval(node)
