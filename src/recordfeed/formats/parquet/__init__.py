"""Parquet files, Hive partitions and Petastorm stores, read through pyarrow."""
