# Connect Four by self-play with tree search, for 20 minutes
env: {id: relive/ConnectFour-v0}
system: {num_envs: 768, device: cpu}
league:
  alternation_steps: 500_000
  opening_moves: 8
  eval_opponent: connect4-tactical
agent:
  name: alphazero
  convolutions: false
  patterns: {planes: [0, 1]}
  hidden: [128, 128, 64]
  batch_size: 1024
  learning_rate: {start: 2.5e-3, end: 5e-5, steps: 10_000_000}
  weight_decay: 0.1
replay: {capacity: 600_000}
train:
  max_seconds: 1200
  step_limit: false
  total_timesteps: 10_000_000
  update_frequency: 384
  log_interval: 100_000
  checkpoint_interval: 0
  eval_episodes: 200
  save_buffer: false
