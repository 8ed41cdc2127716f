# Connect Four by self-play with tree search, for 20 minutes
env: {id: relive/ConnectFour-v0}
system: {num_envs: 256, device: cpu}
league:
  alternation_steps: 200_000
  opening_moves: 8
  eval_opponent: connect4-tactical
agent:
  name: alphazero
  convolutions: false
  hidden: [512, 256, 128]
  batch_size: 512
  learning_rate: {start: 2e-3, end: 5e-5, steps: 3_000_000}
replay: {capacity: 300_000}
train:
  total_timesteps: 3_000_000
  update_frequency: 64
  log_interval: 20_000
  checkpoint_interval: 0
  eval_episodes: 200
  save_buffer: false
