"""Amounts of memory, as a person would write them."""

import re

MB, GB, MIB, GIB = 10**6, 10**9, 2**20, 2**30
_SUFFIXES = {"": 1, "k": 10**3, "M": MB, "G": GB, "T": 10**12}
_SUFFIXES |= {"Ki": 2**10, "Mi": MIB, "Gi": GIB, "Ti": 2**40}
#: Each unit with its name, and the steps in which people type it.
_TYPED = [(GIB, "GiB", GIB // 2), (GB, "GB", GB), (MIB, "MiB", MIB), (MB, "MB", MB)]


def in_plain_units(quantity: str) -> str:
    """KubeSpawner gives a limit in bytes, and the API server may store 1500 MiB as 1572864k."""
    match = re.fullmatch(r"([\d.]+)(\w*)", quantity)
    if not match or match[2] not in _SUFFIXES:
        return quantity
    size = float(match[1]) * _SUFFIXES[match[2]]
    for unit, name, step in _TYPED:
        if size >= unit and size % step == 0:
            return f"{size / unit:g} {name}"
    return f"{size / GIB:.4g} GiB" if size >= GIB else f"{size / MIB:.4g} MiB"
