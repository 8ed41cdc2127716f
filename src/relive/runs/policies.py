"""A policy file holds the weights, and all that is needed to build the policy around them."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from relive.agents import POLICY_REGISTRY, BaseAgent, get_policy_cfg_class, get_policy_class
from relive.agents.common.handover import CLONE_LACKS, weights_from_clone
from relive.agents.common.imitation import Clone
from relive.config.layers import override_layers
from relive.config.loading import load_code, spelled
from relive.config.relocation import relocated
from relive.config.schema import Config
from relive.config.stages import Stage
from relive.config.stored import as_meant
from relive.config.values import exact
from relive.core.errors import InputError, suggest
from relive.core.files import PathLike
from relive.core.imports import imports_limited
from relive.runs.folder import POLICY_FILE, RunFolder
from relive.runs.state_files import DamagedError, read_state, write_state
from relive.spaces.leaves import leaf_spaces
from relive.spaces.matching import difference
from relive.spaces.specs import from_spec, to_spec


class _Side(BaseModel):
    """What a policy file holds for each policy."""

    weights: dict[str, Any]
    observation_space: dict[str, Any]
    action_space: dict[str, Any]


class _About(BaseModel):
    """What a policy file holds once."""

    config: dict[str, Any]
    env_steps: int = Field(strict=True)
    score: float | None = Field(None, strict=True)
    sides: dict[str, _Side] = Field(default_factory=dict, min_length=1)
    stage: Stage | None = None


def write_policy(
    path: Path, agents: Mapping[str, BaseAgent], config: Config, env_steps: int, score: float | None = None
) -> None:
    """`agents` are by side. The only one has the name ""."""
    sides = {
        side: {"weights": agent.finished_policy.state_dict(), **space_specs(agent)} for side, agent in agents.items()
    }
    about = {"config": exact(config.in_stage(None).model_dump()), "env_steps": env_steps, "score": score}
    if config.stage is not None:
        about["stage"] = exact(config.stage.model_dump())
    write_state(path, sides.get("", {"sides": sides}) | about)


def side_of(stored: Mapping[str, Any], side: str | None) -> dict[str, Any]:
    """Return a policy file's contents as if it held only this side."""
    league = stored_sections(stored).get("league")
    if side and not league:
        raise InputError(f"side: this run has one policy and no sides, got {side!r}.")
    if "sides" not in stored:
        return dict(stored)  # One policy plays every side.
    if side not in stored["sides"] and league:  # A player's name stands for its side.
        teams = league.get("sides") or {}
        side = next((name for name in stored["sides"] if str(side) in map(str, teams.get(name, ()))), side)
    if side not in stored["sides"]:
        raise InputError(f"side: each side of this run has its own policy. {suggest(side or '', stored['sides'])}")
    return {**stored, **stored["sides"][side]}


def load_policy(path: PathLike, *, checkpoint: str | int = "best", side: str | None = None, trust: bool = False) -> Any:
    """Return the policy of a run folder, a checkpoint or a policy file, on the CPU.

    `checkpoint` is "best", "last" or a number of env steps. A run's own code is imported only with `trust`.
    """
    return build_policy(side_of(read_policy(path, checkpoint), side), trust=trust)


def start_from(path: PathLike, agents: Mapping[str, BaseAgent]) -> None:
    """Give each side's agent another run's best weights and normaliser."""
    contents = read_policy(path)
    for side, agent in agents.items():
        stored = side_of(contents, side if "sides" in contents else None)
        require_inputs_in_order(stored, agent)
        try:
            load_weights(agent.policy, _as_weights_for(agent, stored))
        except InputError as error:
            raise InputError(f"--init-from: {_misfit(stored, agent, path) or error}") from None
        if file := agent.config.observation_statistics_file:
            agent.policy.normalizer.read(file)
        agent.adopt_policy()


def stored_observation_space(path: PathLike) -> Any:
    """Return the observation space of a run's latest policy. None if it cannot be read, which loading reports."""
    with warnings.catch_warnings(action="ignore"), suppress(InputError, DamagedError, OSError):
        return spaces_of(read_policy(path, "last"))[0]
    return None


def read_policy(path: PathLike, checkpoint: str | int = "best") -> dict[str, Any]:
    """Return the contents of a policy file. "best" and "last" fall back on older ones, with a warning."""
    *preferred, oldest = _candidates(Path(path).expanduser(), str(checkpoint).lower())
    for file in preferred:
        try:
            return _read(file)
        except DamagedError as error:
            warnings.warn(f"{error} Using the checkpoint before it.", stacklevel=3)
    return _read(oldest)


def policy_file(path: PathLike) -> Path:
    """Return the file that holds the best policy of a run, a checkpoint or a policy file."""
    return _candidates(Path(path).expanduser(), "best")[0]


def newest_policy(run: RunFolder) -> dict[str, Any] | None:
    """Return the contents of the newest checkpoint's policy file that is whole, or None."""
    for folder in reversed(run.numbered_checkpoints().values()):
        with suppress(DamagedError):
            return read_policy(folder / POLICY_FILE)
    return None


def build_policy(stored: Mapping[str, Any], *, trust: bool) -> Any:
    config = stored_sections(stored)
    name, spaces = config.get("agent", {}).get("name", ""), spaces_of(stored)
    with imports_limited(trust=trust):
        if trust or name not in POLICY_REGISTRY:
            load_code(config.get("imports", []), config.get("code_paths", []) if trust else [])
        cls, settings_class = get_policy_class(name), get_policy_cfg_class(name)
        section = stored_sections(stored)["agent"]  # Only now is a user's own agent known.
        try:
            settings = settings_class.model_validate(spelled(section, settings_class.model_fields))
        except ValidationError as error:
            raise InputError(f"The stored settings do not fit the agent {name}: {error}") from None
        if cls.policy_class is not None:
            policy = cls.policy_class(*spaces, settings).eval()
        else:
            policy = cls(*spaces, settings, seed=0, device="cpu").policy
    load_weights(policy, stored)
    return policy


def stored_sections(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a policy file's config as plain data, with its keys in their usual spelling and as it was meant."""
    return as_meant(override_layers(stored["config"])[0].data)


def stored_stage(stored: Mapping[str, Any]) -> Stage | None:
    """Return the stage that a policy file's run was in, if it had stages."""
    return Stage(**stored["stage"]) if stored.get("stage") else None


def load_weights(policy: Any, stored: Mapping[str, Any]) -> None:
    try:
        policy.load_state_dict(stored["weights"])
    except (RuntimeError, KeyError, AttributeError, ValueError) as error:
        raise InputError(
            f"The stored weights do not fit this agent's networks. {' '.join(str(error).split())}"
        ) from None


def space_specs(agent: BaseAgent) -> dict[str, Any]:
    return {"observation_space": to_spec(agent.observation_space), "action_space": to_spec(agent.action_space)}


def spaces_of(stored: Mapping[str, Any]) -> tuple[Any, Any]:
    return from_spec(stored["observation_space"], "observation"), from_spec(stored["action_space"], "action")


def require_spaces(stored: Mapping[str, Any], observation_space: Any, action_space: Any) -> None:
    """Bounds of observations may differ, since no network depends on those of floats."""
    observations, actions = spaces_of(stored)
    cause = difference(observations, observation_space, "the observation", bounds=False)
    if cause := cause or difference(actions, action_space, "the action"):
        raise InputError(
            f"The stored policy maps {observations} to {actions}, "
            f"but the env has {observation_space} and {action_space}: {cause}."
        )


def require_inputs_in_order(stored: Mapping[str, Any], agent: BaseAgent) -> None:
    """Networks lay a Dict's parts side by side, so an agent that takes stored weights needs their order too."""
    require_spaces(stored, agent.observation_space, agent.action_space)
    for old, new in zip(spaces_of(stored), (agent.observation_space, agent.action_space), strict=True):
        if [path for path, _ in leaf_spaces(old)] != [path for path, _ in leaf_spaces(new)]:
            raise InputError(f"The stored weights take the parts in the order of {old}, but this agent has {new}.")


def is_clone(stored: Mapping[str, Any]) -> bool:
    """Say whether a policy file holds a policy that learned by imitation, which other agents can start from."""
    name = stored_sections(stored)["agent"]["name"]
    return name in POLICY_REGISTRY and POLICY_REGISTRY[name].policy_class is Clone


def _as_weights_for(agent: BaseAgent, stored: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**stored, "weights": weights_from_clone(agent.policy, stored["weights"])} if is_clone(stored) else stored


def _misfit(stored: Mapping[str, Any], agent: BaseAgent, path: PathLike) -> str | None:
    """Say which settings make the stored networks other than the agent's."""
    theirs, ours = stored_sections(stored)["agent"], agent.config.model_dump()
    keys = ("name", *agent.config.network_keys, "encoder", "encoder_kwargs", "normalize_observations")
    if is_clone(stored):  # It need not be the same agent, and it has neither of these.
        keys = keys[1:]
        theirs = theirs | CLONE_LACKS
    differing = [key for key in keys if key in theirs and key in ours and theirs[key] != ours[key]]
    causes = "; ".join(f"agent.{key} is {theirs[key]!r} there and {ours[key]!r} here" for key in differing)
    if not differing:
        return None
    return (
        f"{path} is a {theirs['name'].upper()} run, and its weights do not fit this agent's networks: {causes}. "
        "Set them as they are there."
    )


def _read(file: Path) -> dict[str, Any]:
    stored = read_state(file)
    if not isinstance(stored, dict) or not {"weights", "sides"} & stored.keys() or "config" not in stored:
        raise InputError(f"{file} holds no policy.")
    try:
        _About.model_validate(stored)
        if "sides" not in stored:
            _Side.model_validate(stored)
        sections = override_layers(stored["config"])[0].data
        if not isinstance(sections.get("agent", {}).get("name"), str):
            raise InputError("agent.name is not the name of an agent.")
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{file} is malformed. {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
    except InputError as error:
        raise InputError(f"{file} holds a malformed config. {error}") from None
    return stored | {"config": relocated(sections, file)}


def _candidates(path: Path, checkpoint: str) -> list[Path]:
    if path.is_file():
        return [path]
    if (path / POLICY_FILE).is_file():
        return [path / POLICY_FILE]
    run = RunFolder(path)
    numbered = {steps: folder / POLICY_FILE for steps, folder in run.numbered_checkpoints().items()}
    best = [run.best_file] if run.best_file.is_file() else []
    if not numbered and not best:
        raise InputError(f"{path} holds no checkpoint." if path.exists() else f"There is no run at {path}.")
    newest_first = list(numbered.values())[::-1]
    if checkpoint == "best" or (checkpoint == "last" and numbered):
        return best + newest_first if checkpoint == "best" else newest_first
    if checkpoint.isdecimal() and int(checkpoint) in numbered:
        return [numbered[int(checkpoint)]]
    choices = ["best", *(["last"] if numbered else []), *map(str, numbered)]
    raise InputError(f"{path} has no checkpoint {checkpoint!r}. {suggest(checkpoint, choices)}")
