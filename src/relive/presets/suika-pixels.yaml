# Suika from images; the suika preset, which is told the geometry, scores more
env: {id: relive/Suika-v0, kwargs: {observation: image, columns: 16, image_size: 64}}
system: {num_envs: 16, threads: 1}
agent:
  name: column_dqn
  context: [current, next]
  hidden: [64, 64]
  gamma: 0.97
  reward_scale: 0.02
  batch_size: 64
  normalize_observations: true
  learning_rate: {start: 1.5e-3, end: 5e-5, steps: 200_000}
  epsilon: {start: 1, end: 0.01, steps: 15_000}
  target_update_interval: 1_000
replay: {buffer_name: ReplayBuffer, capacity: 80_000, n_step: 2}
train: {total_timesteps: 200_000, update_frequency: 8, log_interval: 5_000, eval_episodes: 0, save_buffer: false}
