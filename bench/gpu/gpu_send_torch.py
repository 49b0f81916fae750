"""PyTorch's side of gpu_send: 1 KiB to oneself through batch_isend_irecv. Only NCCL can do that, so it needs a GPU."""

import statistics
import time

import torch
import torch.distributed as dist

CALLS = 500


def main() -> None:
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=torch.device("cuda", 0))
    sent = torch.full((1024,), 7, dtype=torch.uint8, device="cuda")
    received = torch.zeros_like(sent)
    operations = [dist.P2POp(dist.isend, sent, 0), dist.P2POp(dist.irecv, received, 0)]

    def send() -> float:
        begun = time.perf_counter()
        for request in dist.batch_isend_irecv(operations):
            request.wait()
        return time.perf_counter() - begun

    send()
    received.zero_()
    torch.cuda.synchronize()
    start = time.perf_counter()
    host = statistics.median([send() for _ in range(CALLS)])
    torch.cuda.synchronize()
    whole = (time.perf_counter() - start) / CALLS
    if not torch.equal(sent, received):
        raise SystemExit("The data did not arrive.")
    print(f"self-send, PyTorch: {whole * 1e6:.1f} us (host {host * 1e6:.1f})", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
