import os
import stat
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, distribution

import jsonschema
import pytest
import yaml

from daskforest.cli import main
from daskforest.cli.commands import daskforest

JOB_DEFINITION = (
    "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskjob.yaml"
)


def test_compose_file_fits_the_compose_schema_and_publishes_no_port(deploy):
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*check, deploy / "compose.yaml"], check=True)
    for service in yaml.safe_load((deploy / "compose.yaml").read_text())["services"].values():
        assert not {"ports", "network_mode"} & service.keys()


def test_compose_worker_knows_its_memory_and_spills_to_a_volume(deploy):
    worker = yaml.safe_load((deploy / "compose.yaml").read_text())["services"]["worker"]
    options = dict(word.split("=") for word in worker["command"][2:])
    assert options["--memory-limit"].removesuffix("GiB") == worker["mem_limit"].removesuffix("g")
    assert options["--local-directory"] in worker["volumes"]


def without_unknown_fields(schema):
    """Kubernetes drops a misspelt field in silence; here it must fail."""
    if isinstance(schema.get("properties"), dict):
        schema["additionalProperties"] = False
        for child in schema["properties"].values():
            without_unknown_fields(child)
    if "items" in schema:
        without_unknown_fields(schema["items"])
    return schema


def test_kubernetes_job_fits_the_operators_schema(deploy):
    try:
        path = distribution("dask-kubernetes").locate_file(JOB_DEFINITION)
    except PackageNotFoundError:
        pytest.skip("dask-kubernetes is not installed")
    [version] = yaml.safe_load(path.read_text())["spec"]["versions"]
    job = yaml.safe_load((deploy / "kubernetes.yaml").read_text())
    schema = version["schema"]["openAPIV3Schema"]["properties"]["spec"]

    jsonschema.Draft4Validator(without_unknown_fields(schema)).validate(job["spec"])

    assert job["apiVersion"] == f"kubernetes.dask.org/{version['name']}"
    assert job["spec"]["cluster"]["spec"]["scheduler"]["service"]["type"] == "ClusterIP"
    _, name, *arguments = job["spec"]["job"]["spec"]["containers"][0]["args"]
    assert daskforest.commands[name].make_context(name, arguments).params["target"] == "y"


def test_image_copies_files_that_exist(deploy):
    lines = (deploy / "Dockerfile").read_text().splitlines()
    sources = [word for line in lines if line.startswith("COPY") for word in line.split()[1:-1]]
    sent_to_builder = (deploy / "Dockerfile.dockerignore").read_text().splitlines()
    assert sources
    for source in sources:
        assert (deploy.parent / source).exists()
        assert f"!{source}" in sent_to_builder


def test_nothing_starts_without_certificates(deploy, tmp_path):
    environment = os.environ | {"DASKFOREST_CERTS": str(tmp_path)}
    run = subprocess.run([deploy / "run", "true"], env=environment, capture_output=True, text=True)
    assert run.returncode == 1
    assert "daskforest certificates" in run.stderr


def test_key_is_private_and_never_overwritten(tmp_path):
    main(["certificates", str(tmp_path)])
    key = (tmp_path / "key.pem").read_bytes()
    with pytest.raises(SystemExit):
        main(["certificates", str(tmp_path)])
    assert (tmp_path / "key.pem").read_bytes() == key
    assert stat.S_IMODE((tmp_path / "key.pem").stat().st_mode) == 0o600
