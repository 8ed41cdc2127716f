# A few seconds of DQN on CartPole, to see that everything runs
env: {id: CartPole-v1}
system: {num_envs: 2}
agent: {name: dqn, hidden: [32], batch_size: 32, learning_starts: 100}
replay: {buffer_name: PrioritizedReplayBuffer, capacity: 5_000, n_step: 3}
train: {total_timesteps: 1_000, log_interval: 200, eval_interval: 500, eval_episodes: 2}
