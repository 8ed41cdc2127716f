"""The time that whole runs take."""
