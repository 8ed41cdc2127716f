# Connect Four by self-play against a pool of its own snapshots
env: {id: connect_four_v3}
system: {num_envs: 64, threads: 1, device: cpu}
league:
  alternation_steps: 40_000
  pool_size: 6
  opening_moves: 8
  current_share: 0.25
  eval_opponent: connect4-tactical
agent:
  name: dqn
  convolutions: false
  # One wide layer learns the many threats far better than two or four narrow ones.
  hidden: [1024]
  gamma: 0.9
  batch_size: 256
  learning_rate: {start: 1.5e-3, end: 3e-5, steps: 1_400_000}
  epsilon: 0.06
  target_update_interval: 1_000
replay: {buffer_name: ReplayBuffer, capacity: 300_000, n_step: 1}
train:
  total_timesteps: 1_400_000
  update_frequency: 32
  log_interval: 10_000
  eval_interval: 200_000
  eval_episodes: 400
  save_buffer: false
