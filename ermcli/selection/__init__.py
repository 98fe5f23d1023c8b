"""From training risk to true risk: paths, cross-validation, comparison, curves and intervals."""
