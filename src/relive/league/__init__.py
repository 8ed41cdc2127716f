"""Self-play: the opponent pool, and tournaments that show whether it worked."""

from relive.league.rating.exploitability import Exploitability, estimate_exploitability
from relive.league.rating.ratings import Ratings, fit_ratings
from relive.league.rating.standings import Standings
from relive.league.rating.tournament import run_tournament

__all__ = ["Exploitability", "Ratings", "Standings", "estimate_exploitability", "fit_ratings", "run_tournament"]
