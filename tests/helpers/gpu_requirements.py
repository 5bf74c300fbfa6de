"""Skip conditions for the tests that run on a GPU."""

from importlib.util import find_spec

import pytest

requires_ray = pytest.mark.skipif(not find_spec("ray"), reason="the service needs Ray")
