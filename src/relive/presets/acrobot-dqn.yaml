# DQN on Acrobot
env: {id: Acrobot-v1}
system: {num_envs: 4}
agent:
  name: dqn
  hidden: [128, 128]
  batch_size: 128
  normalize_observations: true
  learning_rate: {start: 1.5e-3, end: 5e-5, steps: 100_000}
  epsilon: {start: 1.0, end: 0.02, steps: 8_000}
  target_update_interval: 250
replay: {capacity: 50_000, n_step: 5, beta_steps: 100_000}
train: {total_timesteps: 100_000, update_frequency: 4, eval_interval: 5_000, eval_episodes: 30, eval_envs: 30}
