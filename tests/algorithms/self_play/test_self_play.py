"""`self-play` and the trained opponent, on games whose equilibria are known."""

import re
import runpy

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from jamlab.algorithms import SelfPlayConfig, load_policy, trained_worst_case
from jamlab.algorithms.self_play.opponent import opponent_scores
from jamlab.algorithms.self_play.policy import MixedPolicy
from jamlab.algorithms.self_play.settings import SelfPlaySettings
from jamlab.algorithms.spaces.encoded_env import make_codec
from jamlab.envs import Evaluator, FixedPolicy, Policy, make_evaluator, register_game
from jamlab.envs.games.match import Match
from jamlab.errors import InputError
from jamlab.experiments import check_algorithm, evaluate, train
from jamlab.experiments.run.scores import final_scores
from jamlab.experiments.spec.loading import load_experiment
from jamlab.experiments.spec.resolver import Resolver

pytestmark = pytest.mark.usefixtures("games")


def trained(env_id, steps, **settings):
    algorithm = SelfPlayConfig().environment(env_id).training(**settings).debugging(seed=0).build_algo()
    algorithm.train_until(steps)
    algorithm.stop()
    return algorithm.export_policy()


@pytest.fixture(scope="module")
def poker(games, ray_session):
    return trained("Kuhn-v0", 30_000)


@pytest.mark.slow
@pytest.mark.parametrize("representation", ["auto", "network"])
def test_a_choice_that_pays_only_later_is_mixed_by_what_follows_it(games, ray_session, representation):
    policy = trained("Doors-v0", 40_000, representation=representation)
    assert ("table" in policy.strategy) == (representation == "auto")
    assert games.doors_chances(policy) == pytest.approx([2 / 3, 1 / 4, 1 / 2], abs=0.07)


@pytest.mark.slow
def test_a_card_that_is_shown_once_is_recalled(games, poker):
    untrained = MixedPolicy(poker.codec, {name: array[:0] for name, array in poker.strategy.items()})
    assert games.kuhn_exploitability(untrained) == pytest.approx(5 / 12 - 1 / 18)  # the textbook's
    assert 0 <= games.kuhn_exploitability(poker) < 0.04


@pytest.mark.slow
def test_the_saved_and_the_exported_policy_draw_by_the_same_chances(games, poker, tmp_path):
    poker.save(tmp_path / "policy.npz")
    loaded = load_policy(tmp_path)
    np.testing.assert_equal(loaded.arrays(), poker.arrays())
    loaded.export(tmp_path / "exported.py")
    assert not re.search(r"^ *(from|import) jamlab", (tmp_path / "exported.py").read_text(), re.MULTILINE)
    exported = runpy.run_path(str(tmp_path / "exported.py"))
    [chances] = poker.probabilities([1, 0])
    assert exported["probabilities"]([1, 0]) == pytest.approx(chances)

    # With the middle card, after a check and a bet, the equilibrium calls a third to two thirds of the time.
    expected = games.chances_after(poker, [([1, 0], 0), ([3, 2], None)])[1]
    for act, reset in [(loaded, loaded.begin), (exported["act"], exported["reset"])]:
        calls = []
        for _ in range(300):
            reset()
            if act([1, 0]) == 0:
                calls.append(act([3, 2]))
        assert 0.2 < expected < 0.8 and np.mean(calls) == pytest.approx(expected, abs=0.18)


@pytest.mark.slow
@pytest.mark.parametrize("representation", ["table", "network"])
def test_it_keeps_the_contract_of_an_algorithm(ray_session, representation):
    algorithm = {"id": "self-play", "representation": representation, "batch_size": 30}
    promises = check_algorithm({"env": "Kuhn-v0", "algorithm": algorithm, "steps": 301})
    assert "A resumed run equals an unbroken one." in promises


@pytest.mark.slow
def test_an_opponent_finds_what_only_the_past_gives_away(games):
    class Repeating(Policy):
        """Its penny is even at every turn, but it is the same at all of them."""

        memoryless = False

        def begin(self, episodes=1):
            self.penny = None

        def act(self, observations, rng=None, greedy=True):
            if self.penny is None:
                self.penny = rng.integers(2, size=1)
            return self.penny

    # It wins or loses the first round, and loses the second to an opponent that recalls the first.
    assert -1 <= trained_worst_case(make_evaluator("Pennies-v0"), Repeating(), steps=1500) < -0.6


@pytest.mark.slow
def test_a_trained_opponent_bounds_the_exploitability_from_below():
    evaluator = make_evaluator("Doors-v0")
    evaluator.opponent_steps = 8000
    scores = final_scores(evaluator, FixedPolicy(np.array([0.5, 0.5, 0])))
    assert 0.6 * 0.25 < scores["exploitability"] <= 0.25  # its worst case is 1/2 × 1/2 × 1
    assert scores["exploitability_is_lower_bound"] and scores["worst_case_return_is_upper_bound"]


@pytest.mark.slow
def test_without_the_games_value_the_bound_is_of_both_players(games):
    register_game("UnvaluedDoors-v0", games.Doors)
    evaluator = make_evaluator("UnvaluedDoors-v0")
    codec = make_codec(games.Doors.sights, Discrete(3))
    blank = {"keys": np.zeros(0, np.uint64), "table": np.zeros((0, 3))}
    scores = opponent_scores(evaluator, MixedPolicy(codec, blank, MixedPolicy(codec, blank)), {}, steps=4000)
    # Even play gets 1/4 at worst, and gives away 3/4.
    assert 0.1 < scores["exploitability"] <= 0.25 and scores["exploitability_is_of_both_players"]
    # Alone, it is paired with a side that self-play makes nearly safe, which leaves half of its own 1/4.
    alone = opponent_scores(evaluator, MixedPolicy(codec, blank), {}, steps=4000)
    assert 0.05 < alone["exploitability"] < scores["exploitability"] and alone["exploitability_is_of_both_players"]


@pytest.mark.slow
def test_a_trial_on_a_users_game_is_scored_as_its_evaluator_knows_best(ray_session, tmp_path):
    env = {"id": "channels:SolvedChannels-v0", "player": "jammer"}
    run = train({"env": env, "algorithm": "self-play", "steps": 3000, "score_every": 3000}, out=tmp_path)
    chances = load_policy(run["checkpoint"]).probabilities(0)[0]
    arrivals = np.array([1, 0.8, 0.6])
    assert run["worst_case_return"] == pytest.approx(-(arrivals * (1 - chances)).max())
    assert run["exploitability"] == pytest.approx(-2 / (1 / arrivals).sum() - run["worst_case_return"])
    assert "exploitability_is_lower_bound" not in run
    with pytest.raises(InputError, match="trained as jammer"):
        evaluate(run["checkpoint"], {"env.player": "radio"}, track=False)


def takes_a_table(games, sights, count=None, **settings):
    """In a game that always shows the same, so that playing it tells nothing of what else it may show."""

    class Unvarying(games.Pennies):
        def __init__(self):
            super().__init__()
            self.sights = sights
            self.metadata = {"observation_counts": {"first": count}}
            self.sight = sights.sample()
            if isinstance(sights, Dict):
                self.sight["action_mask"] = np.ones(2, np.int8)

        def see(self, agent):
            return self.sight

    class Offering(Evaluator):
        independent_copies = True

        def game(self):
            return Unvarying()

    with Match(Offering("Pennies-v0", {})) as match:
        return SelfPlaySettings.parse({"history": 0} | settings).design(match, "first").is_table


@pytest.mark.parametrize(
    ("sights", "given", "expected"),
    [
        (MultiDiscrete([1000, 499]), {}, True),
        (MultiDiscrete([1000, 501]), {}, False),
        (Dict({"bits": MultiBinary(17), "action_mask": MultiBinary(2)}), {}, False),  # too many only with the masks
        (Box(-1, 1, (3,), np.int8), {"history": 2}, True),
        (Box(-1, 1, (3,), np.int8), {"history": 3}, False),
        (Box(-1, 1, (3,), np.int8), {"history": 3, "representation": "table"}, True),
        (Box(0, 1), {}, False),
        (Box(0, 1), {"count": 5}, True),
    ],
)
def test_auto_takes_a_table_only_if_every_possible_view_fits(games, sights, given, expected):
    assert takes_a_table(games, sights, **given) == expected


@pytest.mark.parametrize(
    ("given", "message"), [({"representation": "table"}, "`network`, or give"), ({"count": 0}, "positive integer")]
)
def test_a_table_of_real_numbers_needs_their_count(games, given, message):
    with pytest.raises(InputError, match=message):
        takes_a_table(games, Box(0, 1), **given)


def test_the_uav_game_says_that_its_masks_are_few():
    with Match(make_evaluator("jamlab/UavNetwork-v0")) as match:
        assert all(SelfPlaySettings(history=0).design(match, player).is_table for player in match.players)


@pytest.mark.parametrize(
    ("env", "algorithm", "message"),
    [
        ({"id": "Kuhn-v0", "players": 3}, "self-play", "more than two players"),
        ({"id": "Kuhn-v0", "players": 1}, "ddqn", "fewer than two players"),
        ({"id": "Doors-v0", "pot": 1}, "self-play", "not zero-sum"),
        ({"id": "Doors-v0", "pot": 1}, "q-learning", "not zero-sum"),
        ({"id": "Doors-v0", "player": "frist"}, "self-play", "env.player: .*first"),
        ({"id": "Doors-v0", "max_episode_steps": 1}, "self-play", "max_episode_steps"),
        ({"id": "Kuhn-v0", "wrappers": ["ClipReward"]}, "self-play", "env.wrappers"),
        ({"id": "Pennies-v0", "rounds": 100}, "self-play", "history: .* 100 turns"),
        ({"id": "known_games:TwoPlayers"}, "self-play", "register_game"),
        ({"id": "jamlab/UavNetwork-v0", "actions": "continuous"}, "self-play", "needs a grid"),
        ({"id": "Doors-v0", "pot": "much"}, "self-play", "random play fails .*known_games.py, line"),
        ({"id": "CartPole-v1"}, "self-play", "no two-player game"),
        ({"id": "Kuhn-v0"}, {"id": "self-play", "representation": "table", "hidden": [8]}, "no layers"),
    ],
)
def test_what_it_cannot_get_right_is_refused_before_any_training(env, algorithm, message):
    with pytest.raises(InputError, match=message):
        Resolver(load_experiment({"env": env, "algorithm": algorithm, "steps": 5000})).trials({}, [0])
