"""A user's pod, its status and its events, as on a cluster that runs Zero to JupyterHub."""

import json

from sandbox import objects
from sandbox.objects import Object

from .population import Server

PROFILES = [
    ("quay.io/jupyter/scipy-notebook:2025-01-06", "2G"),
    ("quay.io/jupyter/datascience-notebook:2024-11-19", "4G"),
    ("quay.io/jupyter/pytorch-notebook:cuda12-2025-02-12", "16G"),
]


def unique_texts(server: Server) -> list[str]:
    """All that sets a server's objects apart from those of others with its profile."""
    return [
        server.user,
        server.namespace,
        server.ip,
        server.node,
        server.node_ip,
        server.digest("token", 32),
        server.digest("container"),
        _account_volume(server),
        *(server.digest(f"event-{number}", 16) for number in range(3)),
    ]


def pod(server: Server) -> Object:
    image, memory = _profile(server)
    labels = {
        "app": "jupyterhub",
        "app.kubernetes.io/component": "singleuser-server",
        "app.kubernetes.io/instance": "jupyterhub",
        "app.kubernetes.io/managed-by": "kubespawner",
        "app.kubernetes.io/name": "jupyterhub",
        "component": "singleuser-server",
        "hub.jupyter.org/network-access-hub": "true",
        "hub.jupyter.org/servername": "",
        "hub.jupyter.org/username": server.user,
    }
    annotations = {
        "hub.jupyter.org/jupyterhub-version": "5.2.1",
        "hub.jupyter.org/kubespawner-version": "7.1.0",
        "hub.jupyter.org/username": server.user,
    }
    manifest = objects.pod(server.namespace, server.pod_name, labels, annotations)
    account = _account_volume(server)
    manifest["spec"]["containers"][0] |= {
        "image": image,
        "args": ["jupyterhub-singleuser"],
        "env": [{"name": name, "value": value} for name, value in _environment(server).items()],
        "resources": {"limits": {"memory": memory}, "requests": {"cpu": "50m", "memory": "1G"}},
        "securityContext": {"allowPrivilegeEscalation": False, "runAsUser": 1000},
        "volumeMounts": [
            {"name": "home", "mountPath": "/home/jovyan"},
            {"name": account, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"},
        ],
    }
    manifest["spec"] |= {
        "nodeName": server.node,
        "restartPolicy": "OnFailure",
        "serviceAccountName": "default",
        "schedulerName": "jupyterhub-user-scheduler",
        "securityContext": {"fsGroup": 100},
        "tolerations": [
            {"key": "hub.jupyter.org/dedicated", "value": "user", "effect": "NoSchedule"}
        ],
        "volumes": [
            {"name": "home", "persistentVolumeClaim": {"claimName": f"claim-{server.user}"}},
            {"name": account, "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}},
        ],
    }
    return manifest


def status(server: Server) -> Object:
    image, _ = _profile(server)
    now = objects.now()
    stages = "PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"
    container = {
        "name": "notebook",
        "image": image,
        "imageID": f"{image.partition(':')[0]}@sha256:{Server(0).digest(image)}",
        "containerID": f"containerd://{server.digest('container')}",
        "ready": True,
        "started": True,
        "restartCount": 0,
        "state": {"running": {"startedAt": now}},
    }
    return {
        "phase": "Running",
        "conditions": [{"type": s, "status": "True", "lastTransitionTime": now} for s in stages],
        "containerStatuses": [container],
        "hostIP": server.node_ip,
        "hostIPs": [{"ip": server.node_ip}],
        "podIP": server.ip,
        "podIPs": [{"ip": server.ip}],
        "startTime": now,
    }


def events(server: Server, created_pod: Object) -> list[Object]:
    messages = {
        "Scheduled": f"Successfully assigned {server.namespace}/{server.pod_name} to {server.node}",
        "Pulled": f'Container image "{_profile(server)[0]}" already present on machine',
        "Started": "Started container notebook",
    }
    return [
        objects.event(
            created_pod,
            message,
            reason=reason,
            metadata={
                "namespace": server.namespace,
                "name": f"{server.pod_name}.{server.digest(f'event-{number}', 16)}",
            },
            source={"component": "kubelet", "host": server.node},
            reportingComponent="kubelet",
            reportingInstance=server.node,
        )
        for number, (reason, message) in enumerate(messages.items())
    ]


def _profile(server: Server) -> tuple[str, str]:
    return PROFILES[server.index % len(PROFILES)]


def _account_volume(server: Server) -> str:
    return f"kube-api-access-{server.digest('volume', 5)}"


def _environment(server: Server) -> dict[str, str]:
    user, token, api = server.user, server.digest("token", 32), "http://hub.hub:8081/hub/api"
    image, memory = _profile(server)
    scopes = json.dumps([f"access:servers!server={user}/", f"access:servers!user={user}"])
    return {
        "JPY_API_TOKEN": token,
        "JUPYTERHUB_ACTIVITY_URL": f"{api}/users/{user}/activity",
        "JUPYTERHUB_API_TOKEN": token,
        "JUPYTERHUB_API_URL": api,
        "JUPYTERHUB_BASE_URL": "/",
        "JUPYTERHUB_CLIENT_ID": f"jupyterhub-user-{user}",
        "JUPYTERHUB_COOKIE_HOST_PREFIX_ENABLED": "0",
        "JUPYTERHUB_DEFAULT_URL": "/lab",
        "JUPYTERHUB_HOST": "",
        "JUPYTERHUB_OAUTH_ACCESS_SCOPES": scopes,
        "JUPYTERHUB_OAUTH_CALLBACK_URL": f"/user/{user}/oauth_callback",
        "JUPYTERHUB_OAUTH_CLIENT_ALLOWED_SCOPES": "[]",
        "JUPYTERHUB_OAUTH_SCOPES": scopes,
        "JUPYTERHUB_PUBLIC_HUB_URL": "",
        "JUPYTERHUB_PUBLIC_URL": "",
        "JUPYTERHUB_SERVER_NAME": "",
        "JUPYTERHUB_SERVICE_PREFIX": f"/user/{user}/",
        "JUPYTERHUB_SERVICE_URL": f"http://0.0.0.0:8888/user/{user}/",
        "JUPYTERHUB_USER": user,
        "JUPYTER_IMAGE": image,
        "JUPYTER_IMAGE_SPEC": image,
        "MEM_GUARANTEE": "1000000000",
        "MEM_LIMIT": f"{memory[:-1]}000000000",
    }
