"""Kubernetes 1.37 gzips a stream in many members, of which aiohttp before 3.14 reads only one."""

import gzip
import zlib

import pytest
import urllib3

from kubespawner_reflector import ResumingEventReflector
from sandbox import objects
from sandbox.faults import GzipFrames

from .helpers import LISTS, logged, until


@pytest.fixture
def add_event(cluster, namespace):
    return lambda: cluster.create(objects.event(objects.pod(namespace, "pod"), "message"))


def test_the_fault_sends_a_member_for_each_frame(proxy, cluster, namespace, add_event):
    add_event(), add_event()
    proxy.inject(GzipFrames())
    url = f"{proxy.url}/api/v1/namespaces/{namespace}/events?watch=true&timeoutSeconds=1"
    headers = cluster.headers | {"Accept-Encoding": "gzip"}
    with urllib3.PoolManager() as pool:
        body = pool.request("GET", url, headers=headers, decode_content=False).data
    assert gzip.decompress(body).count(b"\n") == 2
    assert zlib.decompressobj(zlib.MAX_WBITS + 16).decompress(body).count(b"\n") == 1


async def test_streams_and_watches_work_on_a_server_that_would_gzip_them(
    start_reflector, proxy, add_event, caplog
):
    add_event(), add_event()
    proxy.inject(GzipFrames())
    reflector = await start_reflector(ResumingEventReflector, list_strategy="stream")
    assert [request.verb for request in proxy.seen(LISTS)] == ["stream"]
    add_event(), add_event()
    await until(lambda: len(reflector.resources) == 4)
    assert not logged(caplog)


async def test_plain_lists_may_still_be_compressed(start_reflector, proxy):
    await start_reflector(ResumingEventReflector, list_strategy="paged")
    assert "gzip" in proxy.seen("list")[0].headers["Accept-Encoding"]
