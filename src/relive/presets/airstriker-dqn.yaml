# Airstriker, the Sega Genesis game that comes with stable-retro: steer from pixels while the gun keeps firing
env:
  id: Airstriker-Genesis-v0
  kwargs: {actions: [B, B+LEFT, B+RIGHT], turbo: [B], frame_skip: 6, frame_stack: 2, life_loss_info: true}
system: {num_envs: 4}
agent:
  name: dqn
  subtract_background: true
  filters: [[16, 4, 4], [32, 3, 2]]
  features: 0
  hidden: [128]
  layer_norm: true
  value_quantiles: 8
  batch_size: 32
  gamma: 0.99
  learning_rate: {start: 7e-4, end: 5e-5, steps: 40_000}
  learning_starts: 1_000
  reward_scale: 0.05
  epsilon: {start: 1, end: 0.01, steps: 10_000}
  target_update_interval: 400
replay: {buffer_name: ReplayBuffer, capacity: 50_000, frame_stack: 2, n_step: 5}
train:
  total_timesteps: 40_000
  update_frequency: 2
  log_interval: 2_000
  eval_interval: 20_000
  eval_episodes: 4
  eval_envs: 2
  checkpoint_interval: 0
