# Tic-tac-toe by self-play, until it hardly ever loses
env: {id: tictactoe_v3}
system: {num_envs: 32}
league: {alternation_steps: 20_000, opening_moves: 4, eval_opponent: tictactoe-perfect}
agent:
  name: ppo
  hidden: [128, 128]
  activation: relu
  gamma: 0.95
  batch_size: 256
  epochs: 4
  learning_rate: {start: 2e-3, end: 1e-4, steps: 400_000}
  entropy_weight: {start: 0.1, end: 0.02, steps: 400_000}
train: {total_timesteps: 400_000, update_frequency: 2_048, log_interval: 10_000, eval_interval: 50_000, eval_episodes: 200}
