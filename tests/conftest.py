"""What every test gets: a private cache, loopback-only frameworks, and the corpus if present."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]
os.environ.update(
    no_proxy="*",  # without any such variable, macOS would use the system's proxy
    HF_DATASETS_OFFLINE="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    HF_HUB_DISABLE_IMPLICIT_TOKEN="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_XET="1",
    TF_CPP_MIN_LOG_LEVEL="3",
    JAX_PLATFORMS="cpu",
    NO_GCE_CHECK="true",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    SPARK_LOCAL_IP="127.0.0.1",
)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(os.environ.get("RECORDFEED_SHARED", Path(__file__).parents[2] / "shared"))


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("RECORDFEED_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session", autouse=True)
def _cache_for_wider_fixtures(tmp_path_factory):
    os.environ["RECORDFEED_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def corpus():
    """The folder of real files written by other programs. It is not part of the project."""
    if not (SHARED / "corpus" / "manifest.json").exists():
        pytest.skip(f"no corpus in {SHARED}")
    return SHARED / "corpus"


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold the time, as gzip's do, and every worker must collect the same names."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skips_in_ci((yield))


def _fail_skips_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skip fails in CI: {report.longrepr}"
    return report
