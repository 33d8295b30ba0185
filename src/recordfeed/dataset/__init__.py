"""The facade: opening, viewing and writing data sets."""
