# REINFORCE with a baseline on CartPole
env: {id: CartPole-v1}
system: {num_envs: 8}
agent: {name: reinforce, normalize_rewards: false, learning_rate: {start: 5e-3, end: 1e-3, steps: 150_000}, reward_scale: 0.02}
train: {total_timesteps: 150_000, update_frequency: 1_000, eval_episodes: 20, eval_envs: 20}
