"""Tensors: the order of an epoch, and the batches that follow from it."""
