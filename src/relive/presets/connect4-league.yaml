# Connect Four by self-play against a pool of its own snapshots
env: {id: connect_four_v3}
system: {num_envs: 64}
league: {alternation_steps: 100_000, opening_moves: 8, current_share: 0.25, eval_opponent: connect4-tactical}
agent:
  name: ppo
  convolutions: false
  hidden: [256, 256]
  activation: relu
  gamma: 0.9
  gae_lambda: 0.8
  batch_size: 512
  epochs: 3
  learning_rate: {start: 2e-3, end: 1e-4, steps: 2_000_000}
  entropy_weight: {start: 0.05, end: 0.02, steps: 2_000_000}
train:
  total_timesteps: 2_000_000
  update_frequency: 4_096
  log_interval: 20_000
  eval_interval: 200_000
  eval_episodes: 400
  checkpoint_interval: 500_000
