"""How well the presets learn, and how true the ratings are."""
