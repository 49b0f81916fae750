"""Trains seq2seq on SageMaker, from the image that the Dockerfile here builds. Needs `pip install 'sagemaker>=3'`."""

import argparse
import time
import uuid

from sagemaker.core.helper.session_helper import Session
from sagemaker.core.training.configs import CheckpointConfig, Compute, InputData, MetricDefinition, StoppingCondition
from sagemaker.train import ModelTrainer

HOUR = 3600


def precision_for(instance: str) -> str:
    """The families whose names start with p or g have GPUs, and of those only V100s and T4s lack bf16."""
    if instance.startswith(("ml.p3", "ml.g4")):
        return "fp16"
    return "bf16" if instance.startswith(("ml.p", "ml.g")) else "fp32"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--image", required=True, help="the image's URI in ECR")
    add("--role", required=True, help="the ARN of a SageMaker execution role")
    add("--data", required=True, help="the S3 URI of the training file")
    add("--instance", default="ml.g5.12xlarge", help="any instance type [%(default)s]")
    add("--count", type=int, default=1, help="how many instances [%(default)s]")
    add("--precision", choices=["fp32", "bf16", "fp16"], help="[the best for the instance]")
    add("--max-hours", type=float, default=1, help="when SageMaker stops the job [%(default)s]")
    add("--checkpoints", metavar="S3_URI", help="where they are kept, or those of a run to resume [a new folder]")
    add("--spot", nargs="?", const="", metavar="S3_URI", help="use spot instances; a URI here is --checkpoints")
    job = parser.parse_args()
    if job.spot and job.checkpoints not in (None, job.spot):
        parser.error("--spot and --checkpoints name different folders. Give --spot no URI.")
    if not 1 <= job.max_hours * HOUR < float("inf"):
        parser.error("--max-hours must be a number above 0.")
    return job


def main() -> None:
    job = parse_arguments()
    session = Session()
    spot = job.spot is not None
    precision = job.precision or precision_for(job.instance)
    seconds = round(job.max_hours * HOUR)
    # Without this URI, SageMaker would throw away what a stopped job has saved.
    run = f"{time.strftime('%Y-%m-%d')}-{uuid.uuid4().hex[:8]}"
    checkpoints = job.checkpoints or job.spot or f"s3://{session.default_bucket()}/seq2seq/checkpoints/{run}"
    print(
        f"If the job is stopped, resume it by adding: --checkpoints {checkpoints} --precision {precision}", flush=True
    )

    # With no `source_code` the image's ENTRYPOINT runs. It starts a rank for each GPU, and finds the other instances.
    trainer = ModelTrainer(
        sagemaker_session=session,
        base_job_name="seq2seq",
        training_image=job.image,
        role=job.role,
        compute=Compute(instance_type=job.instance, instance_count=job.count, enable_managed_spot_training=spot),
        hyperparameters={"epochs": 10, "global_batch": 1024, "precision": precision},
        stopping_condition=StoppingCondition(
            max_runtime_in_seconds=seconds, max_wait_time_in_seconds=2 * seconds if spot else None
        ),
        checkpoint_config=CheckpointConfig(s3_uri=checkpoints),
    )
    trainer.with_metric_definitions([MetricDefinition(name="train:loss", regex=r"step \d+/\d+ +loss ([0-9.]+)")])
    print(f"The model will be under {trainer.output_data_config.s3_output_path}", flush=True)
    trainer.train([InputData(channel_name="train", data_source=job.data)])


if __name__ == "__main__":
    main()
