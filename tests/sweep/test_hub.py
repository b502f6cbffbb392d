"""`hf://` through the real client, against a server on this machine that speaks the Hub's download protocol."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest


@pytest.fixture
def revision():
    """The only one that the server has."""
    return "v1"


@pytest.fixture
def hub(models, revision):
    folder = f"/me/net/resolve/{quote(revision, safe='')}/onnx"
    served = {f"{folder}/{each.name}": each.read_bytes() for each in (models / "mnist_external").iterdir()}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = served.get(self.path, b"")
            self.send_response(200 if content else 404)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            if not content:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(served.get(self.path, b""))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1", "HF_HUB_OFFLINE": "0"}
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("written", "revision"),
    [
        *((name, name) for name in ("v1", "refs/pr/3", "refs/convert/parquet", "refs/heads/x", "refs/tags/v1.0")),
        ("feature%2Fx", "feature/x"),
        ("refs/heads/feature%2Fx", "refs/heads/feature/x"),
    ],
)
def test_a_model_comes_with_its_companions_and_is_the_same_case_as_a_local_copy(inferlap, hub, models, written):
    (fetched,) = inferlap.json("plan", f"model=hf://me/net@{written}/onnx/mnist.onnx", env=hub)["cases"]
    assert [fetched] == inferlap.json("plan", models / "mnist_external/mnist.onnx")["cases"]


@pytest.mark.slow
def test_a_missing_file_is_a_config_error(inferlap, hub):
    assert "Cannot download hf://me/net/no.onnx" in inferlap("plan", "hf://me/net/no.onnx", env=hub, status=2).stderr
