"""Creates manifests in their JSON form, for tests that need no compiled kernel."""

import json
from dataclasses import asdict

from tilewright.abi.manifest import MANIFEST_VERSION, FailureEntry, Manifest, ParameterEntry


def create_manifest_json(constants=None, can_fail=False):
    """Return a manifest with a parameter for each of `constants`: its `repr`, or else None."""
    parameters = [
        ParameterEntry(name, "float", None, None, text) for name, text in (constants or {}).items()
    ]
    failures = [FailureEntry("IndexError", "out of bounds")] if can_fail else []
    manifest = Manifest(MANIFEST_VERSION, parameters, [], None, failures, False, 0, "x86_64", ())
    return json.loads(json.dumps(asdict(manifest)))
