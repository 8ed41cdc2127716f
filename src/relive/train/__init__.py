"""One loop that feeds an agent from a source, and what surrounds it: config, run folder and evaluation."""

from relive.config.loading import load_config
from relive.config.schema import Config
from relive.core.steps import Block
from relive.runs.metrics import Report
from relive.runs.policies import load_policy
from relive.train.evaluation.episodes import Evaluation, evaluate
from relive.train.learner import Learner
from relive.train.pacing import Pacer
from relive.train.sources.protocol import BlockSource, SourceInfo
from relive.train.trainer import Trainer

__all__ = [
    "Block",
    "BlockSource",
    "Config",
    "Evaluation",
    "Learner",
    "Pacer",
    "Report",
    "SourceInfo",
    "Trainer",
    "evaluate",
    "load_config",
    "load_policy",
]
