"""The control port, and the launchers' stores, here as small mock servers."""

import contextlib
import resource
import socket
import socketserver
import struct
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from jobs import JobTest, by_hand, dial, free_port


def listeners(port):
    """The addresses that listen on a port, in the kernel's notation."""
    tables = [path for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()]
    return [row[1].split(":")[0] for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "0A"]


def with_open_files(count):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))}


class ControlPort(JobTest):
    def test_20_jobs_start_together(self):
        for job in [self.start({"ACCEL_NPROC": 2}) for _ in range(20)]:
            self.assert_one_job([job], [2], "shm")

    def test_it_listens_on_one_address_and_only_until_all_have_joined(self):
        port = free_port()
        main = self.start(by_hand(0, 2, port) | {"PROBE": "linger"})
        dial(port).close()
        self.assertEqual(listeners(port), ["0100007F"])
        self.start(by_hand(1, 2, port) | {"PROBE": "linger"})
        self.assertIn('"sum": 3', main.stdout.readline())
        self.assertEqual(listeners(port), [])

    def test_jobs_given_one_port_are_kept_apart_by_their_id(self):
        port = free_port()
        first = self.start(by_hand(0, 2, port) | {"ACCEL_JOB_ID": "first"})
        dial(port).close()
        self.assert_fails(self.start(by_hand(0, 2, port) | {"ACCEL_JOB_ID": "second"}), "in use", "MASTER_PORT")
        self.assert_fails(self.start(by_hand(1, 2, port) | {"ACCEL_JOB_ID": "second"}), "belongs to another job")
        self.assert_one_job([first, self.start(by_hand(1, 2, port) | {"ACCEL_JOB_ID": "first"})], [2], "shm")

    def test_a_job_without_an_id_survives_a_rank_of_another_size(self):
        port = free_port()
        main = self.start(by_hand(0, 2, port))
        self.assert_fails(self.start(by_hand(1, 3, port)), "rank 1 of 3", "has 2 ranks")
        self.assert_one_job([main, self.start(by_hand(1, 2, port))], [2], "shm")

    def test_garbage_oversized_and_silent_connections_are_dropped(self):
        port = free_port()
        main = self.start(by_hand(0, 2, port))
        with contextlib.ExitStack() as connections:
            noises = [
                b"GET / HTTP/1.1\r\n\r\n",
                struct.pack("<I", 1 << 30),
                b"\0" * 64,
                b"\3\0\0\0\0ab",
                b"\x20\0\0\0a",
                b"",
            ]
            strangers = [connections.enter_context(dial(port)) for _ in noises]
            for stranger, noise in zip(strangers, noises, strict=False):
                stranger.sendall(noise)
            for stranger in strangers:
                with contextlib.suppress(ConnectionResetError):
                    self.assertEqual(stranger.recv(1), b"")
            for _ in range(200):
                connections.enter_context(dial(port))
            self.assert_one_job([main, self.start(by_hand(1, 2, port))], [2], "shm")

    def test_rank_0_with_too_few_descriptors_gives_the_cause_and_tells_the_others(self):
        port = free_port()
        main = self.start(by_hand(0, 8, port), **with_open_files(8))
        others = [self.start(by_hand(rank, 8, port) | {"ACCEL_TIMEOUT": 20}) for rank in range(1, 8)]
        self.assert_fails(main, "rank 0 needs a connection", "limit of 8 open files", "ulimit -n")
        # The four that had joined are told for sure. The others are told if they come soon enough.
        told = ["limit of 8 open files" in other.communicate()[1] for other in others]
        self.assertGreaterEqual(sum(told), 4)

    def test_threads_with_too_few_descriptors_give_the_cause(self):
        self.assert_fails(self.start({"PROBE": "threads", "ACCEL_NPROC": 24}, **with_open_files(32)), "ulimit -n")

    def test_strangers_that_use_up_the_descriptors_do_not_end_the_job(self):
        port = free_port()
        main = self.start(by_hand(0, 2, port), **with_open_files(24))
        with contextlib.ExitStack() as connections:
            strangers = [connections.enter_context(dial(port)) for _ in range(30)]
            strangers[0].sendall(b"\0" * 4)
            self.assertEqual(strangers[0].recv(1), b"")
        self.assert_one_job([main, self.start(by_hand(1, 2, port))], [2], "shm")


class TorchStore(socketserver.StreamRequestHandler):
    """Sets, gets and checks keys, in the dialect of PyTorch 2.2 and later or in the older one."""

    def blob(self):
        return self.rfile.read(struct.unpack("<Q", self.rfile.read(8))[0])

    def handle(self):
        values, shift = self.server.values, 0 if self.server.old else 1
        if shift and self.rfile.read(5) != b"\0\xce\xf7\x85\x3c":
            return
        while code := self.rfile.read(1):
            request = {0: "set", 2: "get", 4: "check", 6: "count"}[code[0] - shift]
            if request == "set":
                key = self.blob()
                values[key] = self.blob()
            elif request == "get":
                value = values[self.blob()]
                self.wfile.write(struct.pack("<Q", len(value)) + value)
                self.server.was_read.set()
            elif request == "check":
                self.rfile.read(8)
                self.wfile.write(b"\0" if self.blob() in values else b"\1")
            else:
                self.wfile.write(struct.pack("<q", len(values)))


class HorovodStore(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.server.values[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def do_GET(self):
        value = self.server.values.get(self.path, b"")
        self.send_response_only(200 if value else 404)
        self.send_header("Content-Length", str(len(value)))
        self.end_headers()
        self.wfile.write(value)


class Stores(JobTest):
    def serve(self, handler, old=False):
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler)
        server.values, server.old, server.was_read, server.daemon_threads = {}, old, threading.Event(), True
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return server

    def under_torchrun(self, rank, port, **more):
        return self.start(by_hand(rank, 2, port) | {"TORCHELASTIC_USE_AGENT_STORE": True} | more)

    def test_ranks_meet_through_the_agent_that_holds_master_port(self):
        for old, more in (
            (False, {}),
            (True, {"NCCL_ASYNC_ERROR_HANDLING": 1}),
            (False, {"NCCL_ASYNC_ERROR_HANDLING": 1}),
        ):
            port = self.serve(TorchStore, old).server_address[1]
            self.assert_one_job([self.under_torchrun(rank, port, **more) for rank in range(2)], [2], "shm")

    def test_restarted_ranks_get_past_the_address_of_the_last_attempt(self):
        store = self.serve(TorchStore)
        port = store.server_address[1]
        with socket.create_server(("127.0.0.1", 0)) as silent:
            for stale in (f"127.0.0.1:{silent.getsockname()[1]}", "@accel-gone"):
                store.values[b"/accel/address"] = stale.encode()
                store.was_read.clear()
                early = self.under_torchrun(1, port)
                self.assertTrue(store.was_read.wait(60))
                self.assert_one_job([early, self.under_torchrun(0, port)], [2], "shm")

    def test_a_store_that_is_not_there_is_named(self):
        port = free_port()
        self.assert_fails(self.under_torchrun(1, port, ACCEL_TIMEOUT=0.3), f"torchrun's store at 127.0.0.1:{port}")

    def test_ranks_meet_through_horovods_server(self):
        host, port = self.serve(HorovodStore).server_address
        job = {"HOROVOD_SIZE": 2, "HOROVOD_GLOO_RENDEZVOUS_ADDR": host, "HOROVOD_GLOO_RENDEZVOUS_PORT": port}
        self.assert_one_job([self.start(job | {"HOROVOD_RANK": rank}) for rank in (1, 0)], [2], "shm")

    def test_ranks_meet_through_pmi_and_take_their_leave(self):
        values, barrier, finished = {}, threading.Barrier(2, timeout=60), []

        def answer(connection):
            with connection, connection.makefile() as lines:
                for line in lines:
                    fields = dict(word.split("=", 1) for word in line.split())
                    if fields["cmd"] == "put":
                        values[fields["key"]] = fields["value"]
                    if fields["cmd"] == "barrier_in":
                        barrier.wait()
                    if fields["cmd"] == "finalize":
                        finished.append(True)
                    connection.sendall(f"cmd=result rc=0 kvsname=k value={values.get(fields.get('key'))}\n".encode())

        def start(rank):
            ours, theirs = socket.socketpair()
            threading.Thread(target=answer, args=(ours,)).start()
            with theirs:
                variables = {"PMI_RANK": rank, "PMI_SIZE": 2, "PMI_FD": theirs.fileno(), "ACCEL_INTERFACE": "lo"}
                return self.start(variables, pass_fds=[theirs.fileno()])

        self.assert_one_job([start(0), start(1)], [2], "shm")
        self.assertEqual(len(finished), 2)
