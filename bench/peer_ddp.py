"""Trains a job with PyTorch's DistributedDataParallel on Gloo, one thread a rank, and prints each step's seconds.

usage: peer_ddp.py JOB RANKS STEPS
"""

import json
import sys
import tempfile
from dataclasses import replace

import peer_torch
import torch
from jobs import ALL_JOBS
from torch import distributed, multiprocessing
from torch.nn.parallel import DistributedDataParallel


def run_rank(rank: int, name: str, ranks: int, steps: int, folder: str) -> None:
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/meeting", world_size=ranks, rank=rank)
    job = ALL_JOBS[name]
    model = DistributedDataParallel(job.model(), gradient_as_bucket_view=True)
    own = {key: column[rank::ranks].contiguous() for key, column in job.data().items()}
    seconds = peer_torch.train(replace(job, batch=job.batch // ranks), model, own, steps)[1]
    if rank == 0:
        print(json.dumps(seconds))
    distributed.destroy_process_group()


def main(name: str, ranks: str, steps: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        multiprocessing.spawn(run_rank, (name, int(ranks), int(steps), folder), int(ranks))


if __name__ == "__main__":
    main(*sys.argv[1:])
