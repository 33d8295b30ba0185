"""Real engines, on loopback only. Import a fixture from here into a test module."""

import functools
import os
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest


@functools.cache
def start_spark(master):
    """One session for the whole process, however many modules import the fixture."""
    import pyspark
    from pyspark.sql import SparkSession

    os.environ.update(
        PYSPARK_PYTHON=sys.executable,
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_HOME=os.path.dirname(pyspark.__file__),
        SPARK_SCALA_VERSION="2.13",
    )
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.executor.memory": "512m",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    session = SparkSession.builder.master(master).config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")
    return session


@pytest.fixture(scope="session")
def spark():
    """A `local[2]` session. Its JVM ends with this process."""
    return start_spark("local[2]")


@contextmanager
def local_ray(home):
    """Gives the cluster's address. Processes started meanwhile inherit the environment.

    Without the file in HOME, Ray asks cloud metadata servers where it runs; and unless cluster
    mode is off when it is imported, it finds its own address by way of a public one.
    """
    Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with mock.patch.dict(os.environ, settings, HOME=str(home)):
        import ray
        import ray.data
        from ray._private.ray_constants import ENABLE_RAY_CLUSTER

        assert not ENABLE_RAY_CLUSTER, "Ray was imported before its environment was set."
        context = ray.init(
            address="local",
            num_cpus=2,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=200 << 20,
            _node_ip_address="127.0.0.1",
        )
        try:
            ray.data.DataContext.get_current().enable_progress_bars = False
            yield context.address_info["gcs_address"]
        finally:
            ray.shutdown()
