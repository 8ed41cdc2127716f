# Connect Four by self-play with tree search, for 20 minutes
env: {id: relive/ConnectFour-v0}
system: {num_envs: 512, device: cpu}
league:
  alternation_steps: 500_000
  opening_moves: 8
  eval_opponent: connect4-tactical
agent:
  name: alphazero
  convolutions: false
  patterns: {planes: [0, 1]}
  hidden: [256, 128]
  batch_size: 1024
  learning_rate: {start: 4e-3, end: 1e-4, steps: 3_000_000}
replay: {capacity: 300_000}
train:
  max_seconds: 1200
  step_limit: false
  total_timesteps: 3_000_000
  update_frequency: 256
  log_interval: 50_000
  checkpoint_interval: 0
  eval_episodes: 200
  save_buffer: false
