"""Records: each format lists its spans and reads them into Arrow columns."""
