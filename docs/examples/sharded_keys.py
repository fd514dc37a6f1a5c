"""Causal attention over keys that two processes share out between them.

Each attends to its own keys. Only outputs and LSEs travel, and their size does not depend on the
number of keys. To use several machines, start one process on each, for example with torchrun.
"""

import os
import tempfile

import attnkit
import torch
import torch.distributed as dist

PROCESSES, HEADS, QUERIES, KEYS, DIM = 2, 8, 16, 4096, 64


def gathered(tensor: torch.Tensor) -> list[torch.Tensor]:
    parts = [torch.empty_like(tensor) for _ in range(PROCESSES)]
    dist.all_gather(parts, tensor)
    return parts


def work(rank: int, meeting_point: str) -> None:
    dist.init_process_group("gloo", meeting_point, rank=rank, world_size=PROCESSES)
    torch.set_num_threads(1)
    torch.manual_seed(0)  # every process makes all the keys here, only to check the result
    q = torch.randn(1, HEADS, QUERIES, DIM)
    k, v = torch.randn(2, 1, HEADS, KEYS, DIM)

    first = rank * KEYS // PROCESSES
    mine = slice(first, first + KEYS // PROCESSES)
    # The queries are the newest tokens. Their position is counted from this shard's first key.
    out, lse = attnkit.attention(
        q, k[:, :, mine], v[:, :, mine], causal=True, align=KEYS - QUERIES - first, return_lse=True
    )
    merged, _ = attnkit.merge(gathered(out), gathered(lse))

    whole = attnkit.attention(q, k, v, causal=True, align="bottom_right")
    difference = (merged - whole).norm() / whole.norm()
    print(f"process {rank}: differs by {difference:.1e} from attention over all keys")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, (f"file://{folder}/store",), PROCESSES)  # type: ignore[attr-defined, no-untyped-call]
