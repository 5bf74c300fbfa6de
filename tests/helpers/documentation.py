"""Extracts and runs the code blocks of the documentation."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.helpers.compilation import ROOT


def extract_code_blocks(page, language):
    """Return the page's code blocks in `language`, joined, with each time budget set to 1 s."""
    text = "\n".join(
        re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    )
    assert text
    return re.sub(r"(seconds[= ]|\"seconds\": )\d+", r"\g<1>1", text)


def run_command(directory, *command):
    paths = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    return subprocess.check_output(command, cwd=directory, env=os.environ | paths, text=True)
