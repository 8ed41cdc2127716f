"""Why a run is not learning: random play's return to compare with, and warnings that name a key to try."""
