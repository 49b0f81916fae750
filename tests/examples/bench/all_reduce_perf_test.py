"""all_reduce_perf as a script that was written for nccl-tests would use it."""

import json
import os
import pathlib
import tempfile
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
        ]:
            with self.subTest(name), tempfile.TemporaryDirectory() as folder:
                path = pathlib.Path(folder, "results.json")
                output("--sizes 0,300005 -g 3 -n 1 -r 2 --rotate 1 -J", path, name=f"{name}_perf")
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

    def test_raw_nccl_is_a_comment_under_each_row(self):
        if not ON_GPUS:
            self.assertIn("the backend is shm", run("--raw -g 1").stderr)
            return
        for name in "all_reduce", "all_gather", "reduce_scatter", "broadcast":
            text = output(f"--sizes 64,4K -g 2 -n 1 --raw --collective {name}")
            raw = [line.split() for line in text.splitlines() if "without accel" in line]
            self.assertEqual([(line[-5], line[-1]) for line in raw], [("0", "0")] * 2)
            self.assertEqual(len(rows(text)), 2)

    def test_a_bad_flag_is_named(self):
        for flags, message in [
            ("-b 8X", "-b is '8X'. Give bytes"),
            ("-e 1M", "more than -e"),
            ("-b 0 -i 0", "more than 100000 sizes"),
            ("-n 0", "-n is '0'. Give a number from 1"),
            ("-d int8", "Choose from float"),
            ("-d int32 -o avg", "no avg of integers"),
            ("-t 8", "use -g"),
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
