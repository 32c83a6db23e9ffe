from batchwright.testing import build, configure  # noqa: F401
