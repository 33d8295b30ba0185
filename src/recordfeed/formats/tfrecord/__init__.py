"""TFRecord files: framing, the index, and Examples to and from Arrow."""
