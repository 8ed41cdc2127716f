# Tic-tac-toe by self-play, until it hardly ever loses
env: {id: tictactoe_v3}
system: {num_envs: 32, threads: 1}
league: {alternation_steps: 20_000, opening_moves: 5, current_share: 0.5, eval_opponent: tictactoe-perfect}
agent:
  name: dqn
  convolutions: false
  hidden: [128, 128]
  gamma: 0.9
  batch_size: 256
  learning_rate: {start: 2e-3, end: 5e-5, steps: 400_000}
  epsilon: 0.15
  target_update_interval: 1_000
replay: {buffer_name: ReplayBuffer, capacity: 100_000, n_step: 1}
train:
  total_timesteps: 400_000
  update_frequency: 16
  log_interval: 10_000
  eval_interval: 50_000
  eval_episodes: 400
  save_buffer: false
