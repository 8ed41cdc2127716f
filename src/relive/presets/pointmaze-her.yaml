# SAC with hindsight goals in a maze, evaluated with a wall between start and goal
env: {id: relive/PointMaze-v0, mode: native}
system: {num_envs: 8}
agent: {name: sac, gamma: 0.95, hidden: [64, 64], batch_size: 128, learning_rate: 3e-3, tau: 0.02, temperature: 0.1}
replay: {buffer_name: HindsightReplayBuffer, capacity: 100_000}
train:
  total_timesteps: 60_000
  update_frequency: 4
  log_info: [is_success]
  eval_interval: 5_000
  eval_episodes: 50
  eval_envs: 50
  eval_kwargs: {goals: behind_wall}
