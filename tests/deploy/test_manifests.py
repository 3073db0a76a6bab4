import json
import re
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from support import clients
from support.server import environment

ROOT = Path(__file__).parents[2]

KSERVE = ROOT / "deploy/kserve/inferenceservice.yaml"


def output_of(program, *arguments):
    path = shutil.which(program)
    if not path:
        pytest.skip(f"needs {program}")
    return subprocess.check_output([path, *arguments], cwd=ROOT, text=True, env=environment())


def built(overlay, folder=ROOT / "deploy/kubernetes"):
    manifests = yaml.safe_load_all(output_of("kubectl", "kustomize", folder / overlay))
    return {manifest["kind"]: manifest for manifest in manifests}


def pod_of(overlay, *folder):
    return built(overlay, *folder)["Deployment"]["spec"]["template"]


@pytest.mark.parametrize("overlay", ["base", "gpu"])
def test_kubernetes_manifests_fit_their_schemas_and_each_other(overlay):
    by_kind = built(overlay)
    for manifest in by_kind.values():
        kubernetes_validate.validate(manifest, "1.32", strict=True)
    pod = by_kind["Deployment"]["spec"]["template"]
    assert by_kind["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    disruption_budget = by_kind["PodDisruptionBudget"]["spec"]
    assert disruption_budget["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert by_kind["HorizontalPodAutoscaler"]["spec"]["minReplicas"] > 1
    (container,) = pod["spec"]["containers"]
    assert container["image"] == {"base": "demur:cpu", "gpu": "demur:gpu"}[overlay]
    assert ("nvidia.com/gpu" in container["resources"]["limits"]) == (overlay == "gpu")
    pod["spec"]["misspelt"] = True
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(by_kind["Deployment"], "1.32", strict=True)


@pytest.mark.parametrize("name", ["registry.example/team/demur", "registry.example:5000/other"])
def test_each_overlay_takes_its_own_tag_of_the_image_that_the_user_names(name, tmp_path):
    folder = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path / "kubernetes")
    base = yaml.safe_load((folder / "base/kustomization.yaml").read_text())
    base["images"][0]["newName"] = name
    (folder / "base/kustomization.yaml").write_text(yaml.safe_dump(base))
    (cpu,), (gpu,) = (pod_of(overlay, folder)["spec"]["containers"] for overlay in ("base", "gpu"))
    assert (cpu["image"], gpu["image"]) == (f"{name}:cpu", f"{name}:gpu")
    assert [variable for variable in gpu["env"] if variable not in cpu["env"]] == [
        {"name": "DEMUR_PROVIDER", "value": "cuda"}
    ]
    assert all(variable in gpu["env"] for variable in cpu["env"])


def test_the_gpu_image_looks_for_the_driver_where_gke_mounts_it():
    stages = (ROOT / "Dockerfile").read_text().split("\nFROM ")
    (stage,) = [stage for stage in stages if stage.splitlines()[0].endswith(" AS gpu")]
    (folders,) = re.findall(r"^ENV .*\bLD_LIBRARY_PATH=(\S+)", stage, re.MULTILINE)
    assert "/usr/local/nvidia/lib64" in folders.split(":")


def test_the_inference_service_has_the_secrets_and_the_scrape_of_the_deployment():
    service = yaml.safe_load(KSERVE.read_text())
    pod = pod_of("base")
    (container,) = service["spec"]["predictor"]["containers"]
    secrets = [
        variable for variable in pod["spec"]["containers"][0]["env"] if "valueFrom" in variable
    ]
    assert [variable for variable in container["env"] if "valueFrom" in variable] == secrets
    annotations = service["metadata"]["annotations"]
    assert pod["metadata"]["annotations"].items() <= annotations.items()
    assert annotations["prometheus.io/port"] == str(container["ports"][0]["containerPort"])
    assert annotations["serving.kserve.io/enable-prometheus-scraping"] == "false"


def test_the_inference_service_s_probe_has_the_period_that_knative_needs_with_a_timeout():
    (container,) = yaml.safe_load(KSERVE.read_text())["spec"]["predictor"]["containers"]
    probe = container["readinessProbe"]
    assert probe["periodSeconds"] >= probe["timeoutSeconds"]


def test_the_inference_service_fits_kserves_models():
    service = yaml.safe_load(KSERVE.read_text())
    assert clients.ask("kserve_schema", service) == service
    service["spec"]["predictor"]["misspelt"] = True
    assert clients.ask("kserve_schema", service) != service


def test_compose_publishes_on_loopback_and_mounts_what_exists():
    config = ["config", "--format", "json"]
    assert "demur-gpu" not in json.loads(output_of("docker-compose", *config))["services"]
    services = json.loads(output_of("docker-compose", "--profile", "gpu", *config))["services"]
    assert services.keys() == {"demur", "demur-gpu", "prometheus", "grafana"}
    for service in services.values():
        assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
        for volume in service["volumes"]:
            assert volume["type"] == "volume" or (
                volume["read_only"] and Path(volume["source"]).is_dir()
            )
        if "build" in service:
            assert f"AS {service['build']['target']}\n" in (ROOT / "Dockerfile").read_text()
            assert service["environment"]["DEMUR_JOURNAL"]
