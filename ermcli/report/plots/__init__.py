"""Pictures. Each function draws on a figure, and `canvas.render` turns that into a file's bytes."""
