"""Many values of λ at once: methods that follow a path, and one certificate for a stretch of it."""
