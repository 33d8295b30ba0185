"""One self-contained HTML page that shows a data set: its features, and some of its records."""
