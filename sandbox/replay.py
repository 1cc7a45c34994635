"""Makes a pod on the sandbox's API server go through what a recorded one did."""

import json
import re
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from datetime import datetime

from . import objects, recording
from .client import Client, ignoring
from .objects import Object
from .pod_status import NODE, bind, patch_status, pod_path, remove
from .user_server import random_pod_ip


class Replay:
    """Does the writes of the scheduler, the kubelet and whoever deleted the recorded pod.

    `words` replaces text in the recording. The recorded times move by one amount, so that they
    begin now: in a quick replay, the later ones lie in the future.
    """

    def __init__(
        self, client: Client, pod: Object, name: str, words: Mapping[str, str] | None = None
    ) -> None:
        self._client, self._pod, self._name = client, pod, name
        metadata, steps = pod["metadata"], recording.load(name)
        first = next(step["pod"] for step in steps if "pod" in step)
        created = datetime.strptime(first["metadata"]["creationTimestamp"], "%Y-%m-%dT%H:%M:%S%z")
        text = json.dumps(recording.shifted(steps, time.time() - created.timestamp()))
        for old, new in {
            "NAMESPACE": metadata["namespace"],
            "POD_NAME": metadata["name"],
            "POD_UID": metadata["uid"],
            **(words or {}),
        }.items():
            text = text.replace(old, json.dumps(new)[1:-1])
        #: The steps that are yet to be played.
        self.steps: deque[Object] = deque(json.loads(text))
        #: The pod's address, on loopback. It changes when the recorded one does.
        self.ip: str | None = None
        self._ips: dict[str, str] = defaultdict(random_pod_ip)
        self._event_names: dict[str, str] = {}
        self._shown = first

    def play(
        self, until: str | None = None, after_events: Callable[[], object] = lambda: None
    ) -> None:
        """Play at once to the end, or through the next step whose description matches `until`.

        `after_events` stands for the time that a kubelet takes to follow events with a status.
        """
        while self.steps:
            step = self.play_step()
            if re.search(until or "(?!)", recording.describe(step)):
                return
            if "event" in step and self.steps and "event" not in self.steps[0]:
                after_events()
        if until:
            raise ValueError(f"The rest of the recording {self._name} has no step like {until!r}")

    def play_step(self) -> Object:
        """A step that raises stays the next one."""
        match self.steps[0]:
            case {"pod": recorded}:
                self._show(recorded)
            case {"event": event}:
                self._post(event)
            case {"gone": True}:
                with ignoring(404):
                    remove(self._client, self._pod)
        return self.steps.popleft()

    def _show(self, recorded: Object) -> None:
        shown, status = self._shown, dict(recorded["status"])
        if "nodeName" in recorded["spec"] and "nodeName" not in shown["spec"]:
            with ignoring(409):  # Bound by an attempt whose answer was lost.
                bind(self._client, self._pod)
        if "podIP" in status:
            self.ip = self._ips[status["podIP"]]
            status |= {"podIP": self.ip, "podIPs": [{"ip": self.ip}]}
        elif "podIP" in shown["status"]:
            status["podIPs"] = None
        if recorded["status"] != shown["status"]:
            patch_status(self._client, self._pod, **dict.fromkeys(shown["status"]) | status)
        if grace := recorded["metadata"].get("deletionGracePeriodSeconds"):
            self._client.delete(pod_path(self._pod), gracePeriodSeconds=grace)
        self._shown = recorded

    def _post(self, recorded: Object) -> None:
        event = objects.event(self._pod, "", count=None, firstTimestamp=None, lastTimestamp=None)
        del event["source"], event["involvedObject"]["uid"]
        event["reportingInstance"] = NODE  # The API server requires one of a scheduler's event.
        metadata, about = event["metadata"], event["involvedObject"] | recorded["involvedObject"]
        # A repeat changes the event that was posted before.
        name = self._event_names.setdefault(recorded["metadata"]["name"], metadata["name"])
        event |= recorded | {"metadata": metadata | {"name": name}, "involvedObject": about}
        if name == metadata["name"]:
            self._client.create(event)
        else:
            self._client.put(objects.object_path(event), event)
