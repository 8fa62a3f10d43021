"""How the ranks of one run find each other, and which collectives each has made."""

from __future__ import annotations

import atexit
import collections
import itertools
import math
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

COLLECTIVES = "collectives()"  # the path of what that returns

_KINDS = ("all_gather", "all_reduce", "all_to_all", "reduce_scatter")  # a graph uses other forms of these than eager
_COUNTED: dict[str, Any] = {}  # how far each of torch's recorders has been read


def meet_through(file: str) -> None:
    """Whatever address the program gives. Torch's store would listen on every interface, and on a shared port."""
    meetings, rank, ranks = itertools.count(), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

    def meet(url: str, **_: Any) -> Iterator[tuple[Any, int, int]]:
        yield dist.FileStore(f"{file}-{next(meetings)}", ranks), rank, ranks

    loopback = "lo" if sys.platform == "linux" else "lo0"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    os.environ.setdefault("TORCH_FR_BUFFER_SIZE", "1000")
    vars(sys.modules["torch.distributed.rendezvous"])["_rendezvous_handlers"].update(env=meet, tcp=meet, file=meet)


def join_ranks(device: str) -> None:
    """Make the default group. A program that was written for torchrun may ask for it again."""
    if device != "cpu":
        torch.get_device_module(device).set_device(int(os.environ["LOCAL_RANK"]))
    initialize = dist.init_process_group
    initialize(dist.get_default_backend_for_device(device))

    def unless_initialized(*args: Any, **kwargs: Any) -> None:
        if not dist.is_initialized():
            initialize(*args, **kwargs)

    vars(dist)["init_process_group"] = unless_initialized


def expect_ranks(count: int) -> None:
    """For a script, each of whose two runs meets in this folder."""
    if os.environ.get("WORLD_SIZE") != str(count):
        sys.exit(f"run it with: torchrun --nproc-per-node={count} {sys.argv[0]}")
    if "REPRO_MEETING" not in os.environ:  # the ranks have one parent
        folder = os.environ["REPRO_MEETING"] = os.path.join(tempfile.gettempdir(), f"repro-ranks-{os.getppid()}")
        os.makedirs(folder, exist_ok=True)
        atexit.register(shutil.rmtree, folder, ignore_errors=True)


def _dumps(**options: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """Torch's own logs of collectives, which also have those inside a graph."""
    for recorder in ("_dump_fr_trace", "_dump_nccl_trace"):
        if dump := getattr(torch._C._distributed_c10d, recorder, None):
            yield recorder, pickle.loads(dump(includeStackTraces=False, **options))


def pending_collective() -> tuple[str, str]:
    """Its kind and its title, or two empty strings."""
    entries = (entry for _, log in _dumps(onlyActive=True) for entry in log.get("entries", ()))
    entries = (entry for entry in entries if not entry["retired"])  # up to torch 2.13, gloo's never complete
    return next(map(_kind_and_title, entries), ("", ""))


def _kind_and_title(entry: dict[str, Any]) -> tuple[str, str]:
    name = entry["profiling_name"].partition(":")[2].partition(" ")[0]
    kind = next((it for it in _KINDS if it.replace("_", "") in name.replace("_", "")), name)
    return kind, f"{kind} on {_members_of(entry['process_group'][0])}"


def _members_of(name: str) -> str:
    world = dist.distributed_c10d._world
    members = next((world.pg_group_ranks.get(group) for group, it in [*world.pg_names.items()] if it == name), None)
    return f"ranks {', '.join(map(str, members))}" if members else "a group that is gone"


def collectives() -> dict[str, int]:
    """Those since the last call of this. Floats count by the element, so that their buckets do not matter."""
    counts: collections.Counter[str] = collections.Counter()
    groups = [it for _, log in _dumps(includeCollectives=False) for it in log["pg_status"].values()]
    if _COUNTED.get("enqueued") == (enqueued := [it["last_enqueued_collective"] for it in groups]):
        return {}  # a whole log takes milliseconds
    _COUNTED["enqueued"] = enqueued
    for recorder, log in _dumps():
        for entry in [it for it in log.get("entries", ()) if it["record_id"] > _COUNTED.get(recorder, -1)]:
            _COUNTED[recorder], title = entry["record_id"], _kind_and_title(entry)[1]
            if any(kind in ("Float", "Double", "Half", "BFloat16") for kind in entry["input_dtypes"]):
                counts[f"{title}: elements"] += sum(map(math.prod, entry["input_sizes"]))
            else:
                counts[f"{title}: calls"] += 1
    return dict(sorted(counts.items()))
