"""Containers and printed text reach the caller of a tuned or exported kernel."""

import sys

import numpy as np
import pytest

import tilewright
from tests.tilewright.test_export import export_job, get_command_output


def select(a, threshold):
    pairs = []
    for index, value in enumerate(a):
        if value > threshold:
            print(f"{index}: {value:.1f}")
            pairs.append((index, float(value)))
    return pairs


@pytest.mark.slow
def test_only_the_callers_own_call_prints(tmp_path, capfd):
    a = np.array([0.5, -1.0, 2.0])
    compiled = tilewright.tune(select, a, 0.0, trials=2)
    assert "2: 2.0" not in "".join(capfd.readouterr())
    assert compiled(a, 0.0) == [(0, 0.5), (2, 2.0)]
    assert compiled(a, 3.0) == []
    assert capfd.readouterr().out == "0: 0.5\n2: 2.0\n"
    directory = export_job(compiled, tmp_path / "export")
    script = "import numpy, tw_select; print(tw_select.run(numpy.arange(3.0), 1.5))"
    assert get_command_output(directory, sys.executable, "-c", script) == "2: 2.0\n[(2, 2.0)]\n"
