"""Images in the data: which features hold them, and shrinking them once."""
