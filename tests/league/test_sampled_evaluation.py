from relive.train.evaluation.stored_run import evaluate_run
from tests.league.helpers import league


def test_a_league_is_evaluated_with_sampled_actions_when_asked(tmp_path):
    report = league(tmp_path, train__eval_actions="sampled", train__eval_episodes=2).train()
    assert report.metrics["eval/sampled"] == 1
    assert evaluate_run(tmp_path, episodes=2, trust=True).sampled
    assert not evaluate_run(tmp_path, episodes=2, trust=True, deterministic=True).sampled
