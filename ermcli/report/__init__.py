"""Tables, CSV, JSON and plots."""
