"""Random pod statuses, with any of the fields that the API does not require left out."""

TIME = "2026-01-01T00:00:00Z"


def _some(rng, **fields):
    return {name: value for name, value in fields.items() if rng.random() < 0.7}


def _state(rng, may_exit):
    ended = _some(rng, reason=rng.choice(["Error", "OOMKilled"]), startedAt=TIME, finishedAt=TIME)
    reasons = ["ContainerCreating", "CrashLoopBackOff", "ErrImagePull", "Novel"]
    states = [{}, {"running": _some(rng, startedAt=TIME)}]
    states += [{"waiting": _some(rng, reason=rng.choice(reasons), message="why")}]
    states += [{"terminated": {"exitCode": rng.choice([0, 1, 137]), **ended}}] * may_exit
    return rng.choice(states)


def _containers(rng, names, may_exit):
    return [
        {
            "name": name,
            "image": "image",
            "imageID": "",
            "ready": rng.random() < 0.7,
            "restartCount": rng.randrange(5) * may_exit,
            "state": _state(rng, may_exit),
            **_some(rng, lastState=_state(rng, may_exit)),
        }
        for name in names
        if rng.random() < 0.8
    ]


def random_status(rng, may_end=True):
    phases = ["Pending", "Running", "Running", "Unknown", *["Failed", "Succeeded"] * may_end]
    conditions = [
        {
            "type": kind,
            "status": rng.choice(["True", "False"]),
            **_some(rng, reason="R", message="m"),
        }
        for kind in rng.sample(["Ready", "PodScheduled", "DisruptionTarget"], rng.randrange(4))
    ]
    return _some(
        rng,
        phase=rng.choice(phases),
        podIP="127.0.0.4",
        reason=rng.choice(["Evicted", "OutOfcpu", "Novel"]),
        message="message",
        conditions=conditions,
        containerStatuses=_containers(rng, ["notebook", "sidecar"], may_end),
        initContainerStatuses=_containers(rng, ["init"], may_end),
    )
