"""Fitting, the fitted model, its file, prediction and evaluation."""
