"""Fit linear models: any loss, any penalty, proven optimal."""
