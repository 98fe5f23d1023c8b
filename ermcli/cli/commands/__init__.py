"""One module per command. Each imports the heavy layers inside its function, so that help stays quick."""
