"""The solver: condition, locate, reduce, cvxpy, polish, certify."""
