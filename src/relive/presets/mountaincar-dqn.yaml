# DQN on MountainCar, where the diversity bonus finds the flag
env: {id: MountainCar-v0}
system: {num_envs: 4}
agent:
  name: dqn
  hidden: [64, 64]
  batch_size: 128
  normalize_observations: true
  learning_rate: {start: 3e-3, end: 1e-4, steps: 120_000}
  epsilon: {start: 1.0, end: 0.02, steps: 10_000}
  target_update_interval: 400
  diversity: {weight: 1, cell_size: 0.01}
replay: {capacity: 50_000, n_step: 3, beta_steps: 120_000}
train: {total_timesteps: 120_000, update_frequency: 4, eval_interval: 10_000, eval_episodes: 50, eval_envs: 50}
