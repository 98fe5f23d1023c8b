"""The two cases that are not convex: the zero-one loss, and the lp penalty with p < 1."""
