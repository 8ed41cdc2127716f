"""Nothing that was ever public may go. After adding to the API, record it: `python -m tests.test_public_api`."""

import inspect
import json
from importlib import import_module
from pathlib import Path

import typer
from pydantic import BaseModel

from docs.api_reference import MODULES
from relive.agents import POLICY_CFG_REGISTRY, POLICY_REGISTRY
from relive.cli.app import app
from relive.config import schema as config
from relive.config import sections as source_configs
from relive.config.layers import preset_names
from relive.replay import BUFFER_REGISTRY, BaseReplayBuffer
from relive.replay.registry import buffer_arguments

RECORD = Path(__file__).parent / "fixtures" / "public_api.json"
AGENT_METHODS = ("select_action", "store_transition", "update", "end_episode", "state_dict", "load_state_dict", "act")


def members(value):
    """Arguments, config keys or methods with their arguments."""
    if not inspect.isclass(value):
        return list(inspect.signature(value).parameters) if inspect.isfunction(value) else []
    if issubclass(value, BaseModel):
        return list(value.model_fields)
    found = list(buffer_arguments(value) if issubclass(value, BaseReplayBuffer) else members(value.__init__))
    for name, method in inspect.getmembers(value, inspect.isfunction):
        is_ours = method.__module__.startswith("relive.") and not name.startswith("_")
        if is_ours and (name in AGENT_METHODS or not value.__module__.startswith("relive.agents")):
            found += [f"{name}.{argument}" for argument in members(method)]
    return found


def surface():
    found = {"presets": preset_names(), "agents": sorted(POLICY_REGISTRY), "buffers": sorted(BUFFER_REGISTRY)}
    for module in map(import_module, MODULES):
        found |= {f"{module.__name__}.{name}": members(getattr(module, name)) for name in module.__all__}
    sections = {name: getattr(config, name) for name in ("SystemConfig", "TrainConfig")}
    sections |= {name: cls for name, cls in vars(source_configs).items() if name.endswith("Config")}
    found |= {f"config {name}": members(cls) for name, cls in (sections | dict(POLICY_CFG_REGISTRY)).items()}
    for name, command in typer.main.get_command(app).commands.items():
        found[f"relive {name}"] = [flag for parameter in command.params for flag in parameter.opts]
    return found


def test_nothing_public_was_removed():
    now, recorded = surface(), json.loads(RECORD.read_text())
    assert recorded.keys() <= now.keys()
    assert [(name, part) for name, parts in recorded.items() for part in parts.split() if part not in now[name]] == []


if __name__ == "__main__":
    RECORD.write_text(json.dumps({name: " ".join(parts) for name, parts in surface().items()}, indent=0) + "\n")
