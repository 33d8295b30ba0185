"""What every format offers to the layers above, and the views that are built on it."""
