"""LeRobot v2 and v3 folders: Parquet frames in `data/`, beside metadata and videos."""
