"""Each algorithm's loss gradient, written out for the fused CPU path. The autograd version is the definition."""
