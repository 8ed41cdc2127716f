"""A buffer's file format. docs/formats.md specifies it."""
