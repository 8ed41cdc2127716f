# PPO on CartPole
env: {id: CartPole-v1}
system: {num_envs: 8}
agent:
  name: ppo
  normalize_rewards: false
  gamma: 0.98
  gae_lambda: 0.8
  batch_size: 256
  epochs: 20
  learning_rate: {start: 2e-3, end: 0, steps: 60_000}
train: {total_timesteps: 60_000, update_frequency: 256, eval_interval: 2_500, eval_episodes: 20, eval_envs: 20}
