"""From Arrow to what a model takes: arrays, tensors and rows."""
