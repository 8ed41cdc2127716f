# PPO on LunarLander (needs the box2d extra)
env: {id: LunarLander-v3}
system: {num_envs: 16}
agent:
  name: ppo
  normalize_rewards: false
  gamma: 0.999
  gae_lambda: 0.97
  batch_size: 256
  epochs: 10
  entropy_weight: {start: 0.01, end: 0, steps: 500_000}
  learning_rate: {start: 1.5e-3, end: 0, steps: 500_000}
  normalize_observations: true
  reward_scale: 0.03
train: {total_timesteps: 500_000, update_frequency: 4_096, log_interval: 5_000, eval_interval: 50_000, eval_episodes: 20, eval_envs: 4}
