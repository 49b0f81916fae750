"""all_reduce_perf as a script that was written for nccl-tests would use it."""

import json
import os
import pathlib
import re
import socket
import subprocess
import tempfile
import time
import unittest
from unittest import mock

from program import ON_GPUS, output, run


def rows(text):
    return [line.split() for line in text.splitlines() if not line.startswith("#")]


class AllReducePerf(unittest.TestCase):
    def test_the_table_has_the_columns_and_footer_of_nccl_tests(self):
        text = output("-b 8 -e 512K -f 16 -g 2 -n 2 -t 1")
        self.assertIn("# size count type redop root" + " time algbw busbw #wrong" * 2, " ".join(text.split()))
        self.assertEqual(
            [row[:5] for row in rows(text)], [[str(8 << s), str(2 << s), "float", "sum", "-1"] for s in range(0, 17, 4)]
        )
        self.assertEqual({(len(row), row[8], row[12]) for row in rows(text)}, {(13, "0", "0")})
        self.assertEqual(text.count("#  Rank "), 2)
        self.assertIn("# Out of bounds values : 0 OK\n# Avg bus bandwidth    : ", text)

    def test_every_collective_is_right_and_has_its_formulas(self):
        for name, factor, size, count in [
            ("all_reduce", 4 / 3, 300_004, 75_001),
            ("all_gather", 2 / 3, 300_000, 25_000),
            ("reduce_scatter", 2 / 3, 300_000, 25_000),
            ("broadcast", 1, 300_004, 75_001),
            ("reduce", 1, 300_004, 75_001),
            ("alltoall", 2 / 3, 300_000, 25_000),
            ("sendrecv", 1, 300_004, 75_001),
            ("gather", 2 / 3, 300_000, 25_000),
            ("scatter", 2 / 3, 300_000, 25_000),
        ]:
            with self.subTest(name), tempfile.TemporaryDirectory() as folder:
                path = pathlib.Path(folder, "results.json")
                output("--sizes 0,300005 -g 3 -n 1 -r 2 -u 1 --rotate 1 -J", path, name=f"{name}_perf")
                report = json.loads(path.read_text())
                row = report["results"][1]
                self.assertEqual((report["collective"], row["size"], row["count"]), (name, size, count))
                for timing in row["in_place"], row["out_of_place"]:
                    self.assertEqual(timing["nwrong"], 0)
                    self.assertAlmostEqual(timing["alg_bw"] * timing["time"] * 1e3 / size, 1, places=3)
                    self.assertAlmostEqual(timing["bus_bw"] / timing["alg_bw"], factor, places=3)

    def test_two_ranks_are_right_wherever_the_last_staged_piece_ends(self):
        for name in "all_reduce", "all_gather", "reduce_scatter", "broadcast":
            table = rows(output(f"--sizes 96,131168,512K,524320,700004 -d bfloat16 -g 2 -n 1 --collective {name}"))
            self.assertEqual([(row[8], row[12]) for row in table], [("0", "0")] * 5, name)

    def test_every_type_and_reduction_is_right(self):
        table = rows(output("-b 1000 -e 1000 -d all -o all -g 3 -n 1 -w 0 --in-place"))
        self.assertEqual(len({(row[2], row[3]) for row in table}), 7 * 5 - 3)
        self.assertEqual({(row[8], row[12]) for row in table}, {("N/A", "0")})

    def test_the_groups_buffers_are_right_or_are_refused(self):
        if ON_GPUS:
            self.assertIn("accel does not register buffers with NCCL", run("-g 2 -b 8 -e 8 -R 1").stderr)
        else:
            self.assertIn("values : 0 OK", output("-g 3 --sizes 8,70004 -d all -o all -n 1 -R 1"))

    def test_sizes_can_be_added_and_the_check_left_out(self):
        table = rows(output("-b 1K -e 3K -i 1K -c 0 -g 1 -z 1 --min-time 0.01"))
        self.assertEqual([(row[0], row[12]) for row in table], [("1024", "N/A"), ("2048", "N/A"), ("3072", "N/A")])

    def test_one_gpu_a_process_does_not_contradict_mpirun(self):
        place = {"RANK": "1", "SIZE": "2", "LOCAL_RANK": "1", "LOCAL_SIZE": "2"}
        variables = {f"OMPI_COMM_WORLD_{name}": value for name, value in place.items()}
        with mock.patch.dict(os.environ, variables, PMIX_NAMESPACE="7", ACCEL_DRY_RUN="1"):
            self.assertEqual(json.loads(output("-g 1"))["ranks"], [1])

    def test_each_task_of_a_launcher_gets_its_devices_and_the_split_counts_tasks(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
        command = [os.environ["PROGRAM"], *"-t 2 -g 1 -b 1K -e 1K -n 1 -T 60".split()]
        with subprocess.Popen(command, env=os.environ | job | {"RANK": "1"}) as other:
            text = output(" ".join(command[1:]), RANK="0", NCCL_TESTS_SPLIT="MOD 2", **job)
        self.assertEqual(other.returncode, 0)
        self.assertEqual(re.findall(r"Group +(\d) .* device +(\d)", text), list(zip("0011", "0123", strict=True)))

    def test_a_split_runs_each_group_by_itself(self):
        for variables, groups in [
            ({"NCCL_TESTS_SPLIT_MASK": "1"}, "0101"),
            ({"NCCL_TESTS_SPLIT": "or0b1"}, "1133"),
            ({"NCCL_TESTS_SPLIT": "/ 0x3"}, "0001"),
        ]:
            text = output("-g 4 -b 96K -e 96K -n 1", name="all_gather_perf", **variables)
            self.assertEqual("".join(re.findall(r"Group +(\d)", text)), groups)
            (row,) = rows(text)
            self.assertEqual((int(row[1]) * 4 * groups.count(groups[0]), row[8], row[12]), (96 << 10, "0", "0"))

    def test_the_floor_decides_the_status(self):
        self.assertRegex(output("-g 2 -b 1K -e 1K", NCCL_TESTS_MIN_BW="1e-9"), r"Avg bus bandwidth +: \S+ OK\n")
        result = run("-g 2 -b 1K -e 1K", NCCL_TESTS_MIN_BW="9999")
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, r"values : 0 OK\n# Avg bus bandwidth +: \S+ FAILED\n")

    def test_the_first_device_can_be_chosen(self):
        last = 7 if ON_GPUS else len(os.sched_getaffinity(0)) - 1
        self.assertEqual(re.findall(r"device +(\d+) \[", output("-b 8 -e 8", NCCL_TESTS_DEVICE=last)), [str(last)])
        self.assertRegex(run("-b 8 -e 8 -g 2", NCCL_TESTS_DEVICE=last).stderr, f"(no GPU|asks for core) {last + 1}")

    def test_a_bad_variable_is_named(self):
        for name, value in [
            ("MIN_BW", "200GB"),
            ("SPLIT", "MOD 0"),
            ("SPLIT", "XOR 1"),
            ("SPLIT_MASK", "seven"),
            ("DEVICE", "gpu0"),
            ("ALLTOALLV_SPREAD", "1"),
        ]:
            result = run("-g 1", **{f"NCCL_TESTS_{name}": value})
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn(f"NCCL_TESTS_{name} is ", result.stderr)

    def test_roots_and_cycles_repeat_the_sweep(self):
        self.assertEqual(
            [row[4] for row in rows(output("-g 2 -b 64 -e 64 -n 1 -r all -N 2", name="reduce_perf"))], list("0011")
        )

    def test_each_iteration_is_timed_on_each_rank(self):
        for blocking in 0, 3:
            with tempfile.TemporaryDirectory() as folder:
                path = pathlib.Path(folder, "results.json")
                flags = f"-g 3 -b 4K -e 4K -n 5 -m 2 -I 1 -K 2 -z {blocking} -S 1 -M 1 -C 1 -p 1 -a 3 --by-rank -J"
                text = output(flags, path, A_SECRET="hidden", NCCL_ALGO="Ring")
                report = json.loads(path.read_text())
            (row,), config = report["results"], report["config"]
            stats = row["in_place_per_iter"]
            self.assertEqual([len(times) for times in stats["per_process_max_times_us"]], [5] * 3)
            self.assertEqual(stats["times_us"], list(map(max, *stats["per_process_max_times_us"])))
            self.assertEqual((stats["min_us"], stats["p50_us"], stats["p99_us"]), tuple(sorted(stats["times_us"][2:])))
            self.assertAlmostEqual(
                max(row["in_place"]["times_by_rank"]) * row["in_place"]["alg_bw"] / 4.096, 1, places=3
            )
            self.assertEqual(("cpu_time" in row["in_place"], "time" in row["in_place"]), (True, False))
            self.assertEqual((report["version"], config["aggregated_iterations"], len(config["devices"])), (3, 2, 3))
            self.assertIn("NCCL_ALGO=Ring", report["env"])
            self.assertNotIn("hidden", str(report))
            self.assertRegex(
                text, r"\n +4096( +\S+){20}  \d{4}-\d\d-\d\d \d\d:\d\d:\d\d\n# +by rank.*\)( +[\d.]+){3}\n"
            )
            self.assertRegex(text, "cputime .* i_p99(.*\n)+# [CG]PU memory usage +: Initialization")

    def test_log_parsers_find_every_figure(self):
        """AWS's script wants plain decimals in 13 columns. SuperBench counts columns from the end, by the heading."""
        figures = r"( +\d+\.?\d*){3} +(\d+|N/A)"
        for name, flags in ("all_reduce", "-c 0"), ("alltoall", "--by-rank"), ("sendrecv", "-z 3"), ("gather", "-M 1"):
            lines = output(f"-g 2 -b 8 -e 1M -f 128 -n 1 {flags}", name=f"{name}_perf").splitlines()
            (first,) = [i for i, line in enumerate(lines) if "out-of-place" in line]
            (last,) = [i for i, line in enumerate(lines) if "Out of bounds values" in line]
            self.assertEqual(lines[first + 1].split()[-8:], ["time", "algbw", "busbw", "#wrong"] * 2)
            table = [line for line in lines[first:last] if not line.startswith("#")]
            self.assertEqual(len(table), 3)
            for line in table:
                self.assertRegex(line, rf"^ +\d+ +\d+ +float +(sum|none) +-?\d+({figures}){{2}}$")

    def test_a_sweep_that_never_ends_leaves_json_when_it_is_stopped(self):
        with tempfile.TemporaryDirectory() as folder:
            path = pathlib.Path(folder, "results.json")
            command = [os.environ["PROGRAM"], *"-g 1 -b 8 -e 8 -N 0 --min-time 0.1 -J".split(), path]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
                for _ in range(3):
                    while process.stdout.readline().startswith("#"):
                        pass
                time.sleep(0.05)
                process.kill()
            self.assertGreaterEqual(len(json.loads(path.read_text())["results"]), 2)

    def test_what_is_for_gpus_reaches_them(self):
        if not ON_GPUS:
            self.assertIn("-x is for NCCL's kernels", run("-g 1 -x 1").stderr)
            return
        self.assertIn("the default stream is not ordered", run("-g 1 -b 8 -e 8 -y 1").stderr)  # The double refuses it.
        self.assertIn("-x 2 needs NCCL 2.28", run("-g 1 -x 2", CUDA_DOUBLE_NCCL=22700).stderr)
        self.assertIn("NCCL_CTA_POLICY=1", output("-g 1 -b 8 -e 8 -x 1 -J /dev/stdout"))
        text = output("-g 1 -b 1M -e 16G -f 4 -n 1", CUDA_DOUBLE_MEMORY_MB=16)
        self.assertIn("# Reducing maxBytes to 4194304 due to memory limitation", text)
        self.assertEqual(len(rows(text)), 2)

    def test_raw_nccl_is_a_comment_under_each_row(self):
        if not ON_GPUS:
            self.assertIn("the backend is shm", run("--raw -g 1").stderr)
            return
        for name in "all_reduce all_gather reduce_scatter broadcast reduce alltoall sendrecv gather scatter".split():
            text = output(f"--sizes 64,4K -g 2 -n 1 -m {1 + (name == 'all_reduce')} -r 1 --raw --collective {name}")
            raw = [line.split() for line in text.splitlines() if "without accel" in line]
            self.assertEqual([(line[-5], line[-1]) for line in raw], [("0", "0")] * 2)
            self.assertEqual(len(rows(text)), 2)

    def test_a_bad_flag_is_named(self):
        for flags, message in [
            ("-b 8X", "-b is '8X'. Give bytes"),
            ("-e 1M", "more than -e"),
            ("-b 0 -i 0", "more than 100000 sizes"),
            ("-n 0", "-n is '0'. Give a number from 1"),
            ("-d int8", "accel has no int8. Choose from float"),
            ("-o mulsum", "accel has no mulsum"),
            ("-G 1", "CUDA graph"),
            ("-D 1", "no device kernels"),
            ("-V 8", "no device kernels"),
            ("-K 1", "-K needs -I 1"),
            ("-I 1 -K 20", "leaves none"),
            ("-d int32 -o avg", "no avg of integers"),
            ("-q", "'-q' is not a flag"),
            ("-b", "'-b' needs a value"),
            ("8G", "'8G' is not a flag"),
            ("-g 2 -r 2", "the ranks are 0 to 1"),
            ("-g 2 -J /no/such/folder.json", "opening '/no/such/folder.json' failed"),
        ]:
            with self.subTest(flags):
                result = run(flags)
                self.assertEqual(result.returncode, 1)
                self.assertIn(message, result.stderr)


if __name__ == "__main__":
    unittest.main()
