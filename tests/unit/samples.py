"""Objects and frames as the API server writes them."""

import json

from kubespawner_reflector.watch.protocol import parse_item


def obj(name="a", version=1, uid=None, about=None, **metadata):
    metadata = {
        "name": name,
        "namespace": "ns",
        "uid": uid or f"uid-{name}",
        "resourceVersion": str(version),
        **metadata,
    }
    return {"metadata": metadata, **({"involvedObject": {"name": about}} if about else {})}


def encode(value):
    return json.dumps(value, separators=(",", ":")).encode()


def item(*args, **kwargs):
    return parse_item(encode(obj(*args, **kwargs)))


def put(store, item):
    store.put(item.key, store.entry_for(item))


def frame(type, object):
    return encode({"type": type, "object": object}) + b"\n"


def listing(items, version=9):
    return {"kind": "PodList", "metadata": {"resourceVersion": str(version)}, "items": items}


def chunks(data, rng, longest=60):
    while data:
        size = rng.randint(1, longest)
        yield data[:size]
        data = data[size:]
