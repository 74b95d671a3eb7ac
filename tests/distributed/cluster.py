"""Runs a command beside a cluster of two nodes on loopback, whose address takes the place of ADDRESS."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from ding_like.distributed.session import ON_LOOPBACK


class Sink(BaseHTTPRequestHandler):
    """Takes the one report that a cluster sends even with statistics off."""

    def do_POST(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def main():
    with ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dl-")))
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        sink = HTTPServer(("127.0.0.1", 0), Sink)
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        os.environ.update(ON_LOOPBACK, HOME=str(home), RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=os.urandom(16).hex())
        os.environ.update(RAY_USAGE_STATS_REPORT_URL=f"http://127.0.0.1:{sink.server_port}", RAY_worker_niceness="0")
        folder, port = Path.cwd(), free_port()
        os.chdir(home)  # The user's code must not be within the nodes' reach.

        options = ["--head", "--block", "--num-cpus=1", f"--port={port}", "--include-dashboard=false"]
        options += ["--node-ip-address=127.0.0.1", f"--temp-dir={home}", "--disable-usage-stats"]
        head = subprocess.Popen([sys.executable, "-m", "ray.scripts.scripts", "start", *options])
        cleanup.callback(head.wait, 60)
        cleanup.callback(head.terminate)
        while not (home / "ray_current_cluster").exists():
            assert head.poll() is None
            time.sleep(0.2)

        # `ray start --address` refuses the switch that keeps Ray on loopback, so this does what that command does.
        from ray._private.node import Node
        from ray._private.parameter import RayParams

        parameters = RayParams(gcs_address=f"127.0.0.1:{port}", num_cpus=3, min_worker_port=0, max_worker_port=0)
        second = Node(parameters, head=False, shutdown_at_exit=False, spawn_reaper=False)
        cleanup.callback(second.kill_all_processes, check_alive=False, wait=True)
        command = [argument.replace("ADDRESS", f"127.0.0.1:{port}") for argument in sys.argv[1:]]
        return subprocess.run(command, cwd=folder).returncode


if __name__ == "__main__":
    sys.exit(main())
