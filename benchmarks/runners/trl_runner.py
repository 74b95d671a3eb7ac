"""TRL's DPO on one job: `trl_runner.py JOB.json`. Prints one JSON object.

The job has `policy` and `reference` (models), `pairs` (a JSON Lines file), `batch_size` and `updates`.
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # A trainer would report its use.

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import DPOConfig, DPOTrainer


class Clock(TrainerCallback):
    def __init__(self):
        self.marks = []

    def on_step_end(self, *args, **kwargs):
        self.marks.append(time.perf_counter())


def main(job):
    size, clock = job["batch_size"], Clock()
    policy, reference = (
        AutoModelForCausalLM.from_pretrained(job[key], dtype=torch.float32) for key in ("policy", "reference")
    )
    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "pad_to_multiple_of": None}
    quiet = {"report_to": "none", "save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True}
    trainer = DPOTrainer(
        policy,
        reference,
        args=DPOConfig("out", beta=0.1, per_device_train_batch_size=size, max_steps=job["updates"], **plain, **quiet),
        train_dataset=Dataset.from_list([json.loads(line) for line in Path(job["pairs"]).read_text().splitlines()]),
        processing_class=AutoTokenizer.from_pretrained(job["reference"]),
        callbacks=[clock],
    )
    with torch.no_grad():
        loss = trainer.compute_loss(
            trainer.model, trainer.data_collator([trainer.train_dataset[i] for i in range(size)])
        )
    trainer.train()
    print(
        json.dumps({"loss": loss.item(), "speed": size * (len(clock.marks) - 1) / (clock.marks[-1] - clock.marks[0])})
    )


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
