"""Lets the plans that were cached for a named target serve every CPU that has it.

A plan is right whatever the sizes of the CPU's caches, and merely tuned for them. So the disk cache
notes the sizes that a model was planned with, and later processes take those for their own.
"""

from dataclasses import astuple, replace

from lanewise.base.disk_cache import DiskCache
from lanewise.lang import Target
from lanewise.lang.families import common_name
from lanewise.lang.host import find_target
from lanewise.runtime.plans import entry_name, fetch, store


def planned_target(digest: str, name: str | None) -> Target:
    """The target to plan for, given the digest of a model's file and the name in its settings.

    If the target is named, and the model was not planned for this CPU's optional features, it does
    without them all where that has been `offer`ed.
    """
    own = find_target(name)
    if name is None:
        return _noted("named", digest, own) or own
    return (
        _noted("named", digest, own)
        or _noted("offered", digest, find_target(common_name(name)))
        or _note("named", digest, own)
    )


def offer(digest: str, name: str) -> None:
    """Offers the plans without a target's optional features to other CPUs, but not to this one."""
    _note("offered", digest, planned_target(digest, common_name(name)))
    if not _noted("named", digest, own := find_target(name)):
        _note("named", digest, own)


def _note(kind: str, digest: str, target: Target) -> Target:
    store(DiskCache("models"), _entry(kind, digest, target), (target.l1_bytes, target.l2_bytes))
    return target


def _noted(kind: str, digest: str, target: Target) -> Target | None:
    try:
        l1_bytes, l2_bytes = fetch(DiskCache("models"), _entry(kind, digest, target))
    except KeyError:
        return None
    return replace(target, l1_bytes=l1_bytes, l2_bytes=l2_bytes)


def _entry(kind: str, digest: str, target: Target) -> str:
    return entry_name(kind, digest, astuple(replace(target, name="", l1_bytes=0, l2_bytes=0)))
