#!/usr/bin/env python3
"""Writes Kubernetes manifests for one config, and a run_deployment.sh that builds, pushes and applies."""

import argparse
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

REPOSITORY = Path(__file__).resolve().parents[1]
try:
    from jorel.cli.terminal import printable
    from jorel.config import load_config
    from jorel.errors import JorelError
except ImportError:
    sys.exit("This needs Jor-El installed: run `make install`, and then .venv/bin/python scripts/generate_deploy.py")

_LABEL_VALUE = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
_FIXED = "give --min-replicas and --max-replicas the same number"
_MARK = "# Written by scripts/generate_deploy.py, which replaces it on each run.\n"


class Text(str):
    """A user's value. It is always quoted, since YAML readers disagree on what `no`, `y` and `1e3` are."""


yaml.SafeDumper.add_representer(Text, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"'))


def shaped(pattern: str, example: str) -> Callable[[str], Text]:
    def check(value: str) -> Text:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise argparse.ArgumentTypeError(f"{value!r} is not of the form {example}")
        return Text(value)

    return check


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--config", type=Path, default=Path("config.yaml"), help="default: config.yaml")
    add("--file", type=Path, action="append", default=[], help="a file to mount beside the config, such as a plugin")
    add(
        "--image",
        required=True,
        type=shaped(r"[a-z0-9][a-z0-9._-]*((:\d+)?(/[a-z0-9][a-z0-9._-]*)+)?", "HOST/PROJECT/REPOSITORY/jorel"),
        help="where to push the image, without a tag",
    )
    add("--tag", type=shaped(r"\w[\w.-]{0,127}", "v1.2"), default=f"{datetime.now(UTC):%Y%m%d-%H%M%S}")
    add("--namespace", type=shaped(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "my-namespace"), default="default")
    add("--context", help="kubectl's context; default: the current one when the script runs")
    identity = parser.add_mutually_exclusive_group(required=True).add_argument
    identity(
        "--service-account",
        type=shaped(r"[\w.-]+@[\w.-]+\.gserviceaccount\.com", "NAME@PROJECT.iam.gserviceaccount.com"),
        help="the Google account to act as, through Workload Identity",
    )
    identity("--key-file", action="store_true", help="use the key in the secret account-credentials instead")
    database = parser.add_mutually_exclusive_group(required=True).add_argument
    database("--cloud-sql-instance", type=shaped(r"[a-z][\w.-]*(:[\w.-]+){2,3}", "PROJECT:REGION:INSTANCE"))
    database("--no-cloud-sql", action="store_true", help="leave out the proxy, for a Postgres that is reached directly")
    add("--private-ip", action="store_true", help="reach Cloud SQL at its private address")
    add("--min-replicas", type=int, default=2, help="default: 2")
    add("--max-replicas", type=int, default=5, help="default: 5; the same as --min-replicas leaves out the autoscaler")
    add("--output", type=Path, default=REPOSITORY / "deploy/generated", help="default: deploy/generated")
    options = parser.parse_args()
    if not 1 <= options.min_replicas <= options.max_replicas <= 1000:
        parser.error("--min-replicas must be at least 1 and at most --max-replicas, which may be up to 1000")
    return options


def patch(api: str, kind: str, name: str, **fields: Any) -> dict[str, Any]:
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, **fields.pop("metadata", {})}, **fields}


def deployment_patch(options: argparse.Namespace) -> dict[str, Any]:
    variables = [
        {"name": "CSQL_PROXY_INSTANCE_CONNECTION_NAME", "value": options.cloud_sql_instance},
        {"name": "CSQL_PROXY_PRIVATE_IP", "value": str(options.private_ip).lower()},
    ]
    proxy = {"name": "cloud-sql-proxy", **({"$patch": "delete"} if options.no_cloud_sql else {"env": variables})}
    fixed = {"replicas": options.min_replicas} if options.min_replicas == options.max_replicas else {}
    spec = {**fixed, "template": {"spec": {"initContainers": [proxy]}}}
    return patch("apps/v1", "Deployment", "jorel-deployment", spec=spec)


def backlog_metric(subscription: str) -> dict[str, Any]:
    _, project, _, name = subscription.split("/")
    labels = {"resource.labels.project_id": Text(project), "resource.labels.subscription_id": Text(name)}
    if unfit := [value for value in labels.values() if not re.fullmatch(_LABEL_VALUE, value, re.ASCII)]:
        raise JorelError(f"an autoscaler cannot select {unfit[0]!r}, which is not a Kubernetes label value: {_FIXED}")
    [metric] = yaml.safe_load((REPOSITORY / "deploy/base/autoscaler.yaml").read_text())["spec"]["metrics"]
    metric["external"]["metric"]["selector"]["matchLabels"] = labels
    return dict(metric)


def autoscaler_patch(options: argparse.Namespace, subscriptions: list[str]) -> dict[str, Any]:
    blank = patch("autoscaling/v2", "HorizontalPodAutoscaler", "jorel")
    if options.min_replicas == options.max_replicas:
        return blank | {"$patch": "delete"}
    if not (metrics := [backlog_metric(subscription) for subscription in subscriptions]):
        raise JorelError(f"the config names no subscription whose backlog an autoscaler could follow: {_FIXED}")
    limits = {"minReplicas": options.min_replicas, "maxReplicas": options.max_replicas}
    return blank | {"spec": {**limits, "metrics": metrics}}


def patches(options: argparse.Namespace, subscriptions: list[str]) -> list[dict[str, Any]]:
    found = [deployment_patch(options), autoscaler_patch(options, subscriptions)]
    if options.service_account:
        annotations = {"iam.gke.io/gcp-service-account": options.service_account}
        found.append(patch("v1", "ServiceAccount", "jorel", metadata={"annotations": annotations}))
    return found


def mounted_files(options: argparse.Namespace) -> dict[str, bytes]:
    files = {"config.yaml": options.config.read_bytes()}
    for path in options.file:
        if path.name in files or not re.fullmatch(r"\w[\w.-]*", path.name, re.ASCII):
            raise JorelError(f"--file {path}: its name must be unique, and hold only letters, digits and _ . -")
        files[path.name] = path.read_bytes()
    if sum(map(len, files.values())) > 2**20:
        raise JorelError("the config and its files are over the 1 MiB that a ConfigMap holds")
    return files


def kustomization(options: argparse.Namespace, files: list[str], patch_files: list[str]) -> dict[str, Any]:
    mounted = [Text(f"config/{name}") for name in files]
    return {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "namespace": options.namespace,
        "resources": ["base"],
        "components": ["key-file"] * options.key_file,
        "images": [{"name": "jorel", "newName": options.image, "newTag": options.tag}],
        "configMapGenerator": [{"name": "jorel-config", "behavior": "replace", "files": mounted}],
        "patches": [{"path": name} for name in patch_files],
    }


def run_script(options: argparse.Namespace) -> str:
    image = f"{options.image}:{options.tag}"
    kubectl = ["kubectl", f"--namespace={options.namespace}", *[f"--context={options.context}"] * bool(options.context)]
    commands = [
        # First, so that a wrong cluster or a missing secret costs no build.
        [*kubectl, "get", "secret", "db-credentials", *["account-credentials"] * options.key_file],
        ["docker", "build", "--platform=linux/amd64", f"--tag={image}", str(REPOSITORY)],
        ["docker", "push", image],
        [*kubectl, "apply", "--kustomize=."],
        [*kubectl, "rollout", "status", "deployment/jorel-deployment", "--timeout=10m"],
    ]
    return f'#!/bin/sh\n{_MARK}set -eu\ncd -- "$(dirname -- "$0")"\n\n' + "\n".join(map(shlex.join, commands)) + "\n"


def generate(options: argparse.Namespace) -> Path:
    """Checks everything before it writes anything."""
    output: Path = options.output
    config, files = load_config(options.config), mounted_files(options)
    subscriptions = [path for each in config.all.values() for path in each.inputs]
    documents = {f"{each['kind'].lower()}.yaml": each for each in patches(options, subscriptions)}
    documents["kustomization.yaml"] = kustomization(options, list(files), list(documents))
    script = output / "run_deployment.sh"
    if output.exists() and any(output.iterdir()) and not (script.is_file() and _MARK in script.read_text()):
        raise JorelError(f"{output} holds files that this script did not write: choose another --output")

    (output / "config").mkdir(parents=True, exist_ok=True)
    script.write_text(run_script(options))
    script.chmod(0o755)
    for folder in ("base", "key-file"):
        shutil.copytree(REPOSITORY / "deploy" / folder, output / folder, dirs_exist_ok=True)
    for name, content in files.items():
        (output / "config" / name).write_bytes(content)
    for name, document in documents.items():
        (output / name).write_text(_MARK + yaml.safe_dump(document, sort_keys=False))
    return script


def main() -> None:
    try:
        script = generate(read_options())
    except (JorelError, OSError) as error:
        sys.exit("\n".join(map(printable, str(error).split("\n"))))
    print(f"Wrote the manifests. To build, push and apply, run {printable(shlex.quote(str(script)))}")


if __name__ == "__main__":
    main()
