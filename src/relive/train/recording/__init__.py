"""`relive record`: who plays, the episodes that they play, and where those are saved."""
