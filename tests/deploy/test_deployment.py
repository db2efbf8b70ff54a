"""What can be checked with no Docker engine and no cluster."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from jorel.config import load_config
from jorel.config.settings import Settings

ROOT = Path(__file__).parents[2]
BASE = ROOT / "deploy/base"
REQUIRED = {
    "--config": ROOT / "config.yaml",
    "--image": "images.example/team/jorel",
    "--service-account": "jorel@some-project.iam.gserviceaccount.com",
    "--cloud-sql-instance": "some-project:europe-west1:jorel",
}


def read(path):
    return yaml.safe_load(path.read_text())


def generate(output, *flags, **changed):
    """An option given as None is left out."""
    options = REQUIRED | {"--output": output} | {f"--{name.replace('_', '-')}": each for name, each in changed.items()}
    arguments = [f"{name}={value}" for name, value in options.items() if value is not None]
    command = [sys.executable, ROOT / "scripts/generate_deploy.py", *arguments, *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_manifests_fit_the_kubernetes_schemas():
    from kubernetes_validate import validate

    for name in read(BASE / "kustomization.yaml")["resources"]:
        validate(read(BASE / name), "1.33", strict=True)
    load_config(BASE / "config.yaml")


def test_the_image_and_the_manifests_agree_with_the_program():
    pod = read(BASE / "deployment.yaml")["spec"]["template"]["spec"]
    [container] = pod["containers"]
    image = dict(word.split("=") for word in (ROOT / "Dockerfile").read_text().split() if word.startswith("JOR_EL_"))
    known = {f"JOR_EL_{name.upper()}" for name in [*Settings.model_fields, "config"]}
    composed = read(ROOT / "compose.yaml")["services"]["jorel"]["environment"].keys() - {"PUBSUB_EMULATOR_HOST"}
    assert known >= {*image, *composed, *(each["name"] for each in container["env"])}
    assert [port["containerPort"] for port in container["ports"]] == [int(image["JOR_EL_HTTP_PORT"])]
    assert str(Path(image["JOR_EL_CONFIG"]).parent) in [mount["mountPath"] for mount in container["volumeMounts"]]


def test_a_users_values_stay_text_in_yaml_and_in_the_shell(tmp_path):
    context, output = 'a b\'; touch injected; echo "$(touch injected)" `touch injected`', tmp_path / "-it's $HOME"
    assert generate(output, tag="1e3", namespace="y", context=context).returncode == 0
    overlay = (output / "kustomization.yaml").read_text()
    assert 'newTag: "1e3"' in overlay and 'namespace: "y"' in overlay
    assert (output / "config/config.yaml").read_bytes() == (ROOT / "config.yaml").read_bytes()

    # Stand-ins that only print their arguments, and a PATH on which the real ones cannot be found.
    (programs := tmp_path / "bin").mkdir()
    (programs / "dirname").symlink_to(shutil.which("dirname"))
    for name in ("docker", "kubectl"):
        (programs / name).write_text(f"#!/bin/sh\nprintf '%s\\t' {name} \"$@\"; echo\n")
        (programs / name).chmod(0o755)
    ran = subprocess.run([output / "run_deployment.sh"], env={"PATH": str(programs)}, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    _, build, push, apply, _ = [line.rstrip("\t").split("\t") for line in ran.stdout.splitlines()]
    assert build[-2:] == ["--tag=images.example/team/jorel:1e3", str(ROOT.resolve())]
    assert push == ["docker", "push", "images.example/team/jorel:1e3"]
    assert apply == ["kubectl", "--namespace=y", f"--context={context}", "apply", "--kustomize=."]


def test_a_bad_value_or_config_writes_nothing(tmp_path):
    (tmp_path / "bad.yaml").write_text("project-id: some-project\n")
    for output, changed, error in [
        (tmp_path / "out", {"cloud_sql_instance": "a:b:$(JOR_EL_POSTGRES_URL)"}, "PROJECT:REGION:INSTANCE"),
        (tmp_path / "out", {"config": tmp_path / "bad.yaml"}, "bad.yaml:1"),
        (tmp_path, {}, "files that this script did not write"),
    ]:
        result = generate(output, **changed)
        assert result.returncode and error in result.stderr and "Traceback" not in result.stderr
        assert os.listdir(tmp_path) == ["bad.yaml"]
