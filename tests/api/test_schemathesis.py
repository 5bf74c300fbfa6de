"""Property-based tests of the HTTP API against its OpenAPI schema."""

import subprocess
import sys
from pathlib import Path

import pytest

from tools.servers import TOKEN

CONFORMANCE_CHECKS = ("status_code", "content_type", "response_schema")
CHECKS = ",".join(["not_a_server_error", *(f"{name}_conformance" for name in CONFORMANCE_CHECKS)])


@pytest.mark.slow
def test_responses_to_generated_requests_conform_to_schema(deployment, tmp_path, request):
    service = deployment.start_service()
    is_long = request.config.getoption("hypothesis_profile") == "long"
    size_options = (
        ["--max-examples=500"] if is_long else ["--max-examples=15", "--phases=examples,fuzzing"]
    )
    command = [
        *(
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{service.create_client().url}/openapi.json",
        ),
        *("--header", f"Authorization: Bearer {TOKEN}", "--checks", CHECKS, "--seed", "0"),
        *(*size_options, "--request-timeout", "60", "--no-color"),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Traceback" not in service.output
