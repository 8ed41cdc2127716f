"""Which steps are drawn. A selector deals in ids and chances, and never sees an observation."""
