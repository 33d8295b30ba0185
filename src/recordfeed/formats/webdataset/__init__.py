"""WebDataset: tar archives in which neighbouring files with one key make a sample."""
