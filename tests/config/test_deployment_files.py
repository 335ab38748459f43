"""Runs the commands, variables, probes and files of the Compose file and the manifests locally."""

import json
import re
import shutil
import subprocess
import time

import pytest
import yaml

from exporter.ledger.keys import KeySpace
from tests.config.local_engine import REDIS_PASSWORD, LocalEngine
from tests.deployment import BIN_DIRECTORY, QUEUE_KEY
from tests.destinations import read_destination
from tests.monitoring.metrics_client import get_response
from tests.support import REPOSITORY_ROOT

DOCKERFILE = (REPOSITORY_ROOT / "docker/Dockerfile").read_text().replace("\\\n", "")
IMAGE_ENVIRONMENT = dict(re.findall(r"(GRAPH_\w+)=(\S+)", DOCKERFILE))


def read_env_file(name):
    return dict(re.findall(r"(?m)^(\w+)=(.*)", (REPOSITORY_ROOT / "docker" / name).read_text()))


def read_compose_services(variables):
    """Return the services that `docker compose up` would start, dependencies first."""
    text = re.sub(
        r"\$\{(\w+)(?::-([^}]*)|:\?[^}]*)?\}",
        lambda match: variables.get(match[1]) or match[2] or pytest.fail(f"{match[1]} is unset"),
        (REPOSITORY_ROOT / "docker/compose.yaml").read_text(),
    )
    services = yaml.safe_load(text)["services"]
    profile = variables.get("COMPOSE_PROFILES")
    return {
        name: service
        for name, service in sorted(services.items(), key=lambda item: "depends_on" in item[1])
        if profile in service.get("profiles", [profile])
    }


def start_compose_services(deployment, env_file, variables):
    services = read_compose_services(variables)
    engine = LocalEngine(deployment, hosts=services)
    for name, service in services.items():
        for volume in service.get("volumes", []):
            engine.mount_volume(volume.split(":")[1])
        from_image = IMAGE_ENVIRONMENT if "build" in service else {}
        from_file = {env_file: variables, None: {}}[service.get("env_file")]
        environment = from_image | from_file | service["environment"]
        engine.start_container(name, service["command"], environment)
        if check := service.get("healthcheck"):
            probe = check["test"][1:], environment
            deployment.wait_until(
                lambda probe=probe: engine.run_probe(*probe), description=f"{name} to be healthy"
            )
    engine.assert_redis_within_limit(services["redis"]["mem_limit"])
    return engine


def convert_to_variables(settings):
    return {f"GRAPH_{name.upper()}": value for name, value in settings.items()}


def add_records(deployment):
    """Add 100 records that are older than the default `timelag`."""
    start = int(time.time()) - 125
    deployment.graph.add_traffic(start, start + 1, 100)


def test_compose_delivers_with_the_example_variables_filled_in(deployment):
    add_records(deployment)
    variables = convert_to_variables(deployment.graph.get_settings()) | {
        "REDIS_PASSWORD": REDIS_PASSWORD
    }
    assert read_env_file("example.env").keys() <= variables.keys()
    engine = start_compose_services(deployment, ".env", variables)
    engine.assert_working(100)
    deployment.assert_delivered_once(engine.redis.lrange(QUEUE_KEY, 0, -1))


def test_compose_delivers_to_the_file_output_of_its_example(deployment):
    add_records(deployment)
    example = (REPOSITORY_ROOT / "docker/outputs/config.yaml").read_text()
    records_directory = deployment.directory / "mounts/var/log/graph"
    config_path = deployment.directory / "mounts/etc/graph-exporter/config.yaml"
    config_path.parent.mkdir(parents=True)
    config_path.write_text(example.replace("/var/log/graph", str(records_directory)))
    env_text = (REPOSITORY_ROOT / "docker/example.env").read_text()
    variables = convert_to_variables(deployment.graph.get_settings()) | {
        "REDIS_PASSWORD": REDIS_PASSWORD,
        "GRAPH_APP_CONFIG": re.search(r"# GRAPH_APP_CONFIG=(.*)", env_text)[1],
    }
    start_compose_services(deployment, ".env", variables)
    deployment.wait_until(lambda: len(read_destination(records_directory)) == 100)


def test_compose_delivers_from_its_own_emulator(deployment):
    variables = read_env_file("emulator.env") | {"REDIS_PASSWORD": REDIS_PASSWORD}
    engine = start_compose_services(deployment, "emulator.env", variables)
    engine.assert_working()
    assert "userPrincipalName" in json.loads(engine.redis.lindex(QUEUE_KEY, 0))


def test_the_images_own_command_delivers_and_serves_metrics(deployment):
    add_records(deployment)
    variables = convert_to_variables(deployment.graph.get_settings()) | {
        "REDIS_PASSWORD": REDIS_PASSWORD
    }
    services = read_compose_services(variables)
    engine = LocalEngine(deployment, hosts=["redis"])
    engine.mount_volume("/data")
    engine.start_container("redis", services["redis"]["command"], {})
    command = json.loads(re.search(r"(?m)^CMD (.*)", DOCKERFILE)[1])
    engine.start_container(
        "run", command, IMAGE_ENVIRONMENT | variables | services["beat"]["environment"]
    )
    port = engine.ports[int(re.search(r"EXPOSE (\d+)", DOCKERFILE)[1])]
    deployment.wait_until(
        lambda: "graph_exporter_redis_up 1" in getattr(get_response(port, "/metrics"), "text", "")
    )
    engine.assert_working(100)


def render_resources(directory):
    """Return the resources of a kustomization by kind and name."""
    text = subprocess.check_output(["kubectl", "kustomize", directory], text=True)
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text)}


def start_pod(engine, workload, data_by_name, extra_variables):
    """Start a pod as a kubelet would. `data_by_name` holds each ConfigMap, Secret and token."""
    pod = workload["spec"]["template"]["spec"]
    [container] = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod.get("volumes", [])}
    for claim in workload["spec"].get("volumeClaimTemplates", []):
        volumes[claim["metadata"]["name"]] = "empty"
    for mount in container.get("volumeMounts", []):
        match volumes[mount["name"]]:
            case {"secret": {"secretName": name, "optional": True}}:
                files = data_by_name.get(name, {})
            case {"configMap": {"name": name}} | {"secret": {"secretName": name}}:
                files = data_by_name[name]
            case {"projected": {"sources": [{"serviceAccountToken": token}]}}:
                files = {token["path"]: data_by_name[token["audience"]]}
            case _:
                files = {}
        engine.mount_volume(mount["mountPath"], files)

    variables = (
        IMAGE_ENVIRONMENT | extra_variables
        if container["image"].startswith("graph-exporter:")
        else {}
    )
    for each in container["env"]:
        if reference := each.get("valueFrom", {}).get("secretKeyRef"):
            secret = data_by_name[reference["name"]]
            if reference["key"] in secret or not reference.get("optional"):
                variables[each["name"]] = secret[reference["key"]]
        else:  # $(NAME) expands only variables that are defined earlier.
            variables[each["name"]] = re.sub(
                r"\$\((\w+)\)", lambda m: variables[m[1]], each["value"]
            )
    process = engine.start_container(container["name"], container["command"], variables)

    ports = {p["name"]: engine.ports[p["containerPort"]] for p in container.get("ports", [])}

    def run_probes():
        for probe in (value for key, value in container.items() if key.endswith("Probe")):
            match probe:
                case {"httpGet": {"port": port, "path": path}}:
                    yield get_response(ports[port], path)
                case {"exec": {"command": command}}:
                    yield engine.run_probe(command, variables)
                case _:
                    yield probe["tcpSocket"]["port"] in ports

    engine.deployment.wait_until(
        lambda: all(run_probes()) or not process.is_alive, description=container["name"]
    )
    return process


@pytest.mark.validate
@pytest.mark.parametrize(
    "variant", ["base", "overlays/workload-identity", "overlays/external-redis"]
)
def test_the_manifests_are_valid_and_deliver(deployment, tmp_path, variant):
    add_records(deployment)
    deployment.graph.update_tenant(federated_token="from the kubelet")
    app = deployment.graph.get_settings()
    manifests = shutil.copytree(REPOSITORY_ROOT / "config/kubernetes", tmp_path / "kubernetes")
    config = manifests / "base/exporter/config.yaml"
    config.write_text(
        re.sub(r"(?m)^(tenant|client_id):$", lambda m: f"{m[0]} {app[m[1]]}", config.read_text())
    )
    resources = render_resources(manifests / variant)
    (rendered := tmp_path / "rendered.yaml").write_text(yaml.safe_dump_all(resources.values()))
    subprocess.run([BIN_DIRECTORY / "kubernetes-validate", "--strict", rendered], check=True)
    assert "Secret" not in {kind for kind, _ in resources}
    # The kubelet updates the file only if the ConfigMap keeps its name, and is mounted whole.
    assert ("ConfigMap", "graph-exporter") in resources
    assert "subPath" not in rendered.read_text()

    # Each variant gets only the Secrets that docs/deploy.rst lists for it.
    secret = {"graph-exporter-app": {"client-secret": app["client_secret"]}}
    password = {"graph-exporter-redis": {"password": REDIS_PASSWORD}}
    url = {"graph-exporter-redis": {"url": f"redis://:{REDIS_PASSWORD}@external-redis:6379/0"}}
    key_prefix = url["graph-exporter-redis"]["key-prefix"] = "{graph}:"
    keys = KeySpace(key_prefix if "external" in variant else None)
    data_by_name = {
        "base": secret | password,
        "overlays/workload-identity": password | {"api://AzureADTokenExchange": "from the kubelet"},
        "overlays/external-redis": secret | url,
    }[variant]
    data_by_name |= {
        name: r["data"] for (kind, name), r in resources.items() if kind == "ConfigMap"
    }
    services = [name for kind, name in resources if kind == "Service"]
    engine = LocalEngine(deployment, hosts=[*services, "external-redis"])
    emulator = convert_to_variables(
        {name: app[name] for name in ("api_url", "login_url", "ca_bundle")}
    )

    server = render_resources(manifests / "base")["StatefulSet", "graph-exporter-redis"]
    assert (server in resources.values()) == ("external" not in variant)
    start_pod(engine, server, password, {})
    for role in "worker", "beat":
        start_pod(engine, resources["Deployment", f"graph-exporter-{role}"], data_by_name, emulator)
    engine.assert_working(100, keys)
    deployment.assert_delivered_once(engine.redis.lrange(keys.get_queue_key(QUEUE_KEY), 0, -1))
    [container] = server["spec"]["template"]["spec"]["containers"]
    engine.assert_redis_within_limit(container["resources"]["limits"]["memory"])


@pytest.mark.validate
def test_redis_does_not_start_with_an_empty_password(deployment):
    server = render_resources(REPOSITORY_ROOT / "config/kubernetes/base")[
        "StatefulSet", "graph-exporter-redis"
    ]
    process = start_pod(
        LocalEngine(deployment, []), server, {"graph-exporter-redis": {"password": ""}}, {}
    )
    assert not process.is_alive
    assert "the password in the Secret is empty" in process.output
