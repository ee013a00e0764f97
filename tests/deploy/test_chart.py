"""The manifests that `helm template` renders from the chart."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from daypart.schemas.settings import Settings

CHART = Path(__file__).parents[2] / "deploy" / "helm" / "daypart"
pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="needs helm")


def render_chart(values=None, example="minimal", release="daypart"):
    """Return the manifests by kind."""
    command = ["helm", "template", release, CHART, "-f", CHART / "ci" / f"{example}-values.yaml"]
    result = subprocess.run(
        [*command, "-f", "-"], input=json.dumps(values or {}), capture_output=True, text=True
    )
    if result.returncode:
        raise ValueError(result.stderr)
    manifests = {}
    for manifest in filter(None, yaml.safe_load_all(result.stdout)):
        manifests.setdefault(manifest["kind"], []).append(manifest)
    return manifests


def list_pods(manifests):
    jobs = [cron_job["spec"]["jobTemplate"] for cron_job in manifests.get("CronJob", [])]
    return [owner["spec"]["template"] for owner in manifests["Deployment"] + jobs]


def get_environment(pod):
    return {entry["name"]: entry.get("value") for entry in pod["spec"]["containers"][0]["env"]}


def test_numbers_are_rendered_without_an_exponent():
    settings = {"DAYPART_SERVED_PER_SECOND": 1_000_000, "DAYPART_HOLDOUT": 0.05}
    retrain = {"enabled": True, "args": ["--seed", 2_000_000]}
    values = {"settings": settings, "image": {"tag": 20270101}, "retrain": retrain}
    pods = list_pods(render_chart(values))
    for pod in pods:
        assert [get_environment(pod)[name] for name in settings] == ["1000000", "0.05"]
        assert pod["spec"]["containers"][0]["image"] == "daypart:20270101"
    assert pods[-1]["spec"]["containers"][0]["args"] == [
        "retrain",
        "--allow-no-gain",
        "--seed",
        "2000000",
    ]


def test_every_pod_gets_the_configuration_file_the_volumes_and_the_account(tmp_path, monkeypatch):
    manifests = render_chart({"tlsSecret": "tls"}, "sources")
    [config_map], [account] = manifests["ConfigMap"], manifests["ServiceAccount"]
    assert account["metadata"]["annotations"] == {"example.com/role": "daypart"}
    pods = list_pods(manifests)
    assert len(pods) == 3
    for pod in pods:
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        mounts = {m["name"]: m["mountPath"] for m in pod["spec"]["containers"][0]["volumeMounts"]}
        assert volumes.keys() == mounts.keys() == {"tls", "config", "kafka-ca"}
        assert volumes["config"]["configMap"]["name"] == config_map["metadata"]["name"]
        assert get_environment(pod)["DAYPART_CONFIG"] == f"{mounts['config']}/daypart.toml"
        assert pod["spec"]["serviceAccountName"] == account["metadata"]["name"]
    (path := tmp_path / "daypart.toml").write_text(config_map["data"]["daypart.toml"])
    monkeypatch.setenv("DAYPART_CONFIG", str(path))
    assert Settings(kafka_password="secret").sources[0].topic == "player.events"


def test_a_changed_configuration_file_restarts_the_workers():
    first, second = (list_pods(render_chart({"config": f"history = {n}"}))[0] for n in (16, 32))
    assert first["metadata"]["annotations"] != second["metadata"]["annotations"]


@pytest.mark.parametrize(("name", "expected"), [("existing", "existing"), ("", "default")])
def test_an_existing_service_account_is_used(name, expected):
    manifests = render_chart({"serviceAccount": {"create": False, "name": name}})
    assert manifests.keys() == {"Deployment", "PodDisruptionBudget", "Service"}
    assert {pod["spec"]["serviceAccountName"] for pod in list_pods(manifests)} == {expected}


def test_the_retraining_pod_receives_no_http_requests():
    manifests = render_chart(example="sources", release="r" * 53)
    selector = manifests["Service"][0]["spec"]["selector"]
    assert not selector.items() <= list_pods(manifests)[-1]["metadata"]["labels"].items()
    assert len(manifests["CronJob"][0]["metadata"]["name"]) <= 52


@pytest.mark.parametrize("name", ["DAYPART_SCHEMA_REGISTRY", "DAYPART_KAFKA_OPTIONS"])
def test_secrets_are_rejected_in_settings(name):
    with pytest.raises(ValueError, match=f"{name} belongs in the Secret"):
        render_chart({"settings": {name: "value"}})
