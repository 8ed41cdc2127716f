"""Keeps the import paths working that an earlier release offered."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_AGENT_PARTS = (
    "base",
    "buffers",
    "config",
    "estimators",
    "exploration",
    "off_policy",
    "on_policy",
    "policy",
    "registry",
    "rollout",
)
MOVED = {
    "relive.train.report": "relive.runs.report",
    "relive.train.config": "relive.config.schema",
    "relive.train.source_configs": "relive.config.sections",
    "relive.agents.losses": "relive.agents.common.formulas",
    **{f"relive.agents.{name}": f"relive.agents.common.{name}" for name in _AGENT_PARTS},
}


class OldPaths:
    """A finder for `sys.meta_path`, which imports a moved module only when its old path is asked for."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
