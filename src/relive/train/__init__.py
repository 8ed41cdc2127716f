"""One loop that feeds an agent from a source, and what surrounds it: config, run folder and evaluation."""

from relive.train.config import Config
from relive.train.config_loading import load_config
from relive.train.evaluation import Evaluation, evaluate
from relive.train.metrics import Report
from relive.train.policies import load_policy
from relive.train.trainer import Trainer

__all__ = ["Config", "Evaluation", "Report", "Trainer", "evaluate", "load_config", "load_policy"]
