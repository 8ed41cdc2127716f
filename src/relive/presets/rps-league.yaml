# Rock, paper, scissors, lizard, Spock: a cyclic game, in which beating the latest opponent is not progress
env: {id: rps_v2, kwargs: {num_actions: 5, max_cycles: 10, screen_height: 14}}
system: {num_envs: 16}
league: {alternation_steps: 10_000}
agent: {name: ppo, normalize_rewards: false, hidden: [32], gamma: 0.5, batch_size: 256, epochs: 4, learning_rate: 3e-3, entropy_weight: 0.01}
train: {total_timesteps: 200_000, update_frequency: 1_024, log_interval: 10_000, eval_interval: 0}
