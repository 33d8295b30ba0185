"""Adapters for PyTorch, TensorFlow, Spark and Ray. Each imports its framework only on use."""
