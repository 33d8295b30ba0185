"""Folders written by TensorFlow Datasets, RLDS included."""
