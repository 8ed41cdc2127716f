"""Measuring a policy, while it trains and afterwards."""
