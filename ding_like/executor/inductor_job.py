"""The child process that compiles one traced step: `python inductor_job.py JOB OUTPUT`."""

import math
import sys
from typing import Any

import torch
import torch._inductor


def main(job_path: str, output_path: str) -> None:
    job = torch.load(job_path, weights_only=True)
    torch.set_num_threads(job["threads"])
    names: dict[str, Any] = {"torch": torch, "device": torch.device, "inf": math.inf, "nan": math.nan}
    exec(job["code"], names)  # The parent's own trace, as torch.fx printed it.
    step = type("Step", (torch.nn.Module,), {"forward": names["forward"]})()
    for name, constant in job["constants"].items():
        step.register_buffer(name, constant)
    program = torch.export.export(step, tuple(job["arguments"]))
    options = {"aot_inductor.precompile_headers": False}
    torch._inductor.aoti_compile_and_package(program, package_path=output_path, inductor_configs=options)


if __name__ == "__main__":
    main(*sys.argv[1:])
