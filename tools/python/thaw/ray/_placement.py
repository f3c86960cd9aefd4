"""Chooses the node for a new sandbox."""

from __future__ import annotations

import contextlib

from .. import errors
from ..host import Kvm
from ._catalog import Source
from ._members import Member, Members, Placed
from ._messages import Request
from .errors import NodeLostError

_DEFAULT_MEMORY_BYTES = 512 << 20


async def _refusal_of(
    member: Member, source: Source | None, request: Request
) -> errors.Error | None:
    """Why that node can never run it, whatever its load."""
    if member.kvm == Kvm.NONE:
        return errors.NoKvmError("it has no KVM that Ray's user may open")
    if source and source.stored.state:
        refusal = await source.refusal_of(member)
        # A boot from the disks suits any CPU.
        is_cold = request.options.get("cold") and isinstance(refusal, errors.IncompatibleError)
        return None if is_cold else refusal
    if member.kvm != Kvm.HARDWARE and not request.options.get("own_agent"):
        return errors.NoKvmError("its KVM cannot run Linux")
    return None


def _fail_everywhere(refusals: dict[Member, errors.Error]) -> errors.Error:
    """The error of the node that came nearest, which has the highest code."""
    if not refusals:
        return NodeLostError("no node of the cluster runs thaw; Ray's logs say why")
    member, nearest = max(refusals.items(), key=lambda refusal: refusal[1].code)
    return type(nearest)(f"no node can run it, of {len(refusals)}; {member.place}: {nearest}")


async def place(
    members: Members, source: Source | None, request: Request, deadline: float
) -> Placed:
    """Waits while each node that could run it is full."""
    cpus = request.options.get("cpus") or (source and source.stored.cpus) or 1
    size = request.memory_bytes or (source and source.stored.memory_bytes) or _DEFAULT_MEMORY_BYTES
    refusals: dict[Member, errors.Error] = {}
    capable: set[Member] = set()

    def has_room(member: Member) -> bool:
        return member.is_responsive and member.free_bytes >= size

    def merit(member: Member) -> tuple[bool, bool, bool, int]:
        has_idle_cpus = member.used_cpus + cpus <= member.cpus
        holds = source is not None and member in source.holders
        return has_room(member), has_idle_cpus, holds, member.free_bytes

    # Each question takes time in which other sandboxes are placed, so the best is found anew.
    while candidates := [member for member in members.live if member not in refusals]:
        best = max(candidates, key=merit)
        if best in capable and has_room(best):
            return Placed(best, request.client, cpus, size)
        if not has_room(best) and not capable.isdisjoint(candidates):
            await members.await_change(deadline, f"a node with {size >> 20} MiB of memory free")
            continue
        with contextlib.suppress(NodeLostError):
            if refusal := await _refusal_of(best, source, request):
                refusals[best] = refusal
            elif size > best.memory_bytes:
                sizes = f"{best.memory_bytes >> 20} MiB of memory, and it needs {size >> 20}"
                refusals[best] = errors.LimitError(f"Ray gives that node {sizes}")
            else:
                capable.add(best)
    raise _fail_everywhere(refusals)
