"""The server for games outside Python."""
