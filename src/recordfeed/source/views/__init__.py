"""Sources over sources: a subset of the records, a mapping of the columns, or a regrouping."""
