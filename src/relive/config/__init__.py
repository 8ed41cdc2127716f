"""The typed config, and how files, presets and overrides become one."""
