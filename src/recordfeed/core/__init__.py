"""What every layer shares: errors, options, decoders and the ordered thread pool."""
