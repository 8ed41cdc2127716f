from relive.agents import get_policy_class
from relive.envs import VectorSource, create_env


def build(name, env, num_envs=4, device="cpu", **config):
    source = VectorSource(create_env(env, num_envs, mode="sync", seed=0))
    agent = get_policy_class(name)(source.observation_space, source.action_space, config, seed=0, device=device)
    return agent, source


def feed(agent, source, steps, update_every=None):
    """Collect that many transitions, and return the last update's metrics."""
    metrics = {}
    for _ in range(steps // source.num_envs):
        each = source.collect(lambda obs, env_ids: agent.select_action(obs, env_ids=env_ids))
        agent.store_transition(
            each.obs, each.action, each.reward, each.next_obs, each.terminated, each.truncated, env_ids=each.env_ids
        )
        if update_every and agent.env_steps % update_every == 0:
            metrics = agent.update()
    return metrics
