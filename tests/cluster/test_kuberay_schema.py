"""The RayJob against KubeRay's own schema. RAYJOB_CRD names its `ray.io_rayjobs.yaml`."""

import os
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.jobs import CHECKOUT


def strict(schema):
    """Kubernetes refuses a key that the schema does not list, where JSON Schema would allow it."""
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False} if schema.get("type") == "object" else {}
    return (closed if "properties" in schema else {}) | {k: strict(v) for k, v in schema.items()}


@pytest.mark.skipif("RAYJOB_CRD" not in os.environ, reason="it needs a checkout of KubeRay")
def test_kuberay_accepts_the_manifest_and_would_notice_a_typo():
    definition = yaml.load(Path(os.environ["RAYJOB_CRD"]).read_text(), yaml.CSafeLoader)
    (version,) = (one for one in definition["spec"]["versions"] if one["name"] == "v1")
    validator = jsonschema.Draft4Validator(strict(version["schema"]["openAPIV3Schema"]))
    manifest = (CHECKOUT / "jobs" / "kuberay" / "rayjob.yaml").read_text()
    validator.validate(yaml.safe_load(manifest))
    assert not validator.is_valid(yaml.safe_load(manifest.replace("maxReplicas", "maxReplica")))
