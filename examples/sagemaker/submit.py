"""Trains seq2seq on SageMaker, from the image that the Dockerfile here builds. Needs `pip install 'sagemaker<3'`."""

import argparse

from sagemaker.estimator import Estimator

# The V100s of p3 have no bf16.
PRECISION = {
    "ml.p3.2xlarge": "fp16",
    "ml.p3.8xlarge": "fp16",
    "ml.p3.16xlarge": "fp16",
    "ml.p3dn.24xlarge": "fp16",
    "ml.p4d.24xlarge": "bf16",
}
HOURS = 3600


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", required=True, help="the image's URI in ECR")
    parser.add_argument("--role", required=True, help="the ARN of a SageMaker execution role")
    parser.add_argument("--data", required=True, help="the S3 URI of the training file")
    parser.add_argument("--instance", choices=PRECISION, default="ml.p3.16xlarge")
    parser.add_argument("--count", type=int, default=1, help="how many instances")
    parser.add_argument("--spot", metavar="S3_URI", help="use spot instances, and keep this run's checkpoints here")
    return parser.parse_args()


def main() -> None:
    job = parse_arguments()
    # There is no `distribution`: the program starts a rank for each GPU, and finds the other instances itself.
    estimator = Estimator(
        image_uri=job.image,
        role=job.role,
        instance_type=job.instance,
        instance_count=job.count,
        hyperparameters={"epochs": 10, "global_batch": 1024, "precision": PRECISION[job.instance]},
        metric_definitions=[{"Name": "train:loss", "Regex": r"step \d+/\d+ +loss ([0-9.]+)"}],
        max_run=1 * HOURS,
        use_spot_instances=job.spot is not None,
        max_wait=2 * HOURS if job.spot else None,
        checkpoint_s3_uri=job.spot,
    )
    estimator.fit({"train": job.data})
    print(estimator.model_data)


if __name__ == "__main__":
    main()
