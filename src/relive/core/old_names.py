"""Names from earlier code bases that keep working, each with the name that it stands for."""

BUFFERS = {"RNNPriReplayBuffer2": "RecentTopReplayBuffer"}
AGENT_CLASSES = {"PolicyBase": "BaseAgent"}
CONFIG_KEYS: dict[tuple[str, ...], str] = {("rollout_cfg",): "replay", ("system", "num_workers"): "num_envs"}
