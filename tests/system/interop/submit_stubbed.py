"""Runs examples/sagemaker/submit.py with the real SDK, and checks the request that it makes. Nothing is sent:
every call to AWS is answered here, the SDK's telemetry is off, and inside.sh has no route out."""

import contextlib
import io
import os
import runpy
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from botocore.validate import validate_parameters

SUBMIT = Path(__file__).resolve().parents[3] / "examples/sagemaker/submit.py"
ROLE = "arn:aws:iam::123456789012:role/train"
TRUST = {"Effect": "Allow", "Principal": {"Service": "sagemaker.amazonaws.com"}, "Action": "sts:AssumeRole"}
ANSWERS = {
    "GetCallerIdentity": {"Account": "123456789012", "Arn": ROLE},
    "ListBuckets": {"Buckets": []},
    "DescribeTrainingJob": {"TrainingJobName": "job", "TrainingJobStatus": "Completed"},
    "GetRole": {"Role": {"Arn": ROLE, "AssumeRolePolicyDocument": {"Statement": [TRUST]}}},
}


class Submit(unittest.TestCase):
    def setUp(self):
        config = Path(self.enterContext(tempfile.TemporaryDirectory())) / "config.yaml"
        config.write_text("SchemaVersion: '1.0'\nSageMaker: {PythonSDK: {Modules: {TelemetryOptOut: true}}}\n")
        variables = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
        variables |= {"AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none", "HOME": str(config.parent)}
        self.enterContext(
            mock.patch.dict(os.environ, variables | {"SAGEMAKER_USER_CONFIG_OVERRIDE": str(config)}, True)
        )
        self.enterContext(mock.patch("botocore.client.BaseClient._make_api_call", lambda *call: self.answer(*call)))
        self.enterContext(mock.patch("sagemaker.core.resources.TrainingJob.wait"))
        self.addCleanup(self.enterContext(mock.patch("socket.getaddrinfo", side_effect=OSError)).assert_not_called)

    def answer(self, client, operation, request):
        if operation == "CreateTrainingJob":
            validate_parameters(request, client.meta.service_model.operation_model(operation).input_shape)
            self.requests.append(request)
        return ANSWERS.get(operation, {})

    def submit(self, *flags):
        command = ["submit.py", "--image", "image", "--role", ROLE, "--data", "s3://bucket/data.tsv", *flags]
        self.printed, self.requests = io.StringIO(), []
        with mock.patch("sys.argv", command), contextlib.redirect_stdout(self.printed):
            runpy.run_path(str(SUBMIT), run_name="__main__")
        (request,) = self.requests
        return request

    def test_every_run_keeps_its_checkpoints_and_says_how_to_resume(self):
        other = self.submit()["CheckpointConfig"]
        kept = self.submit("--max-hours", "0.5")["CheckpointConfig"]
        self.assertNotEqual(kept, other)
        self.assertEqual(kept["LocalPath"], "/opt/ml/checkpoints")
        advice = self.printed.getvalue().split("resume it by adding: ")[1].splitlines()[0].split()
        resumed = self.submit("--instance", "ml.g4dn.xlarge", *advice)
        self.assertEqual((resumed["CheckpointConfig"], resumed["HyperParameters"]["precision"]), (kept, "bf16"))

    def test_the_program_is_the_first_process(self):
        self.assertNotIn("ContainerEntrypoint", self.submit()["AlgorithmSpecification"])

    def test_any_instance_type_gets_a_precision_that_it_has(self):
        for family, precision in {"g6e": "bf16", "p5": "bf16", "g4dn": "fp16", "p3dn": "fp16", "c5": "fp32"}.items():
            request = self.submit("--instance", f"ml.{family}.24xlarge", "--count", "2")
            self.assertEqual(request["ResourceConfig"]["InstanceType"], f"ml.{family}.24xlarge")
            self.assertEqual(request["HyperParameters"]["precision"], precision)

    def test_spot_instances_and_the_time_limit(self):
        self.assertEqual(self.submit("--max-hours", "3")["StoppingCondition"], {"MaxRuntimeInSeconds": 10800})
        for flags in (["--spot", "s3://bucket/run"], ["--spot", "--checkpoints", "s3://bucket/run"]):
            request = self.submit(*flags)
            self.assertTrue(request["EnableManagedSpotTraining"])
            self.assertEqual(request["CheckpointConfig"]["S3Uri"], "s3://bucket/run")
            self.assertEqual(request["StoppingCondition"]["MaxWaitTimeInSeconds"], 7200)


if __name__ == "__main__":
    unittest.main()
