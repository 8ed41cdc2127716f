# Atari Pong in ale-py's own vector env, with each frame stored once; it wants a GPU
env: {id: ALE/Pong-v5, mode: native, kwargs: {reward_clipping: false}}
system: {num_envs: 8}
agent:
  name: dqn
  hidden: []
  batch_size: 32
  learning_rate: 1e-4
  learning_starts: 20_000
  reward_clip: 1
  epsilon: {start: 1, end: 0.01, steps: 250_000}
  target_update_interval: 4_000
replay: {capacity: 200_000, frame_stack: 4, n_step: 3}
train: {total_timesteps: 2_000_000, update_frequency: 4, eval_interval: 100_000, eval_episodes: 5}
