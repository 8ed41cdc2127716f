# Suika from images; the suika preset, which is told the geometry, scores more
env: {id: relive/Suika-v0, kwargs: {observation: image, columns: 16, image_size: 64}}
system: {num_envs: 8, threads: 1}
agent:
  name: column_dqn
  context: [current]
  hidden: [64, 64]
  gamma: 0.95
  reward_scale: 0.05
  batch_size: 64
  normalize_observations: true
  learning_rate: {start: 2e-3, end: 5e-5, steps: 160_000}
  epsilon: {start: 1, end: 0.01, steps: 10_000}
  target_update_interval: 500
replay: {buffer_name: ReplayBuffer, capacity: 80_000, n_step: 2}
train: {total_timesteps: 160_000, update_frequency: 8, log_interval: 5_000, eval_episodes: 0, save_buffer: false}
