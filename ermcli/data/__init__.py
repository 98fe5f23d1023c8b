"""Reading files, encoding columns, and the row blocks."""
