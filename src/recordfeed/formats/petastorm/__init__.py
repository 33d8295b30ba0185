"""Petastorm's stores: Parquet with a pickled schema, which is read without unpickling."""
