"""`hf://` through the real client, against a server on this machine that speaks the Hub's download protocol."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

import pytest


@pytest.fixture
def revision():
    """The only one that the server has."""
    return "v1"


@pytest.fixture
def hub(models, revision):
    folder = f"/me/net/resolve/{quote(revision, safe='')}/onnx"
    served = {f"{folder}/{each.name}": each.read_bytes() for each in (models / "mnist_external").iterdir()}

    served |= {f"{folder}/{name}": (models / "mnist_opset7.onnx").read_bytes() for name in ("q 8.onnx", "old/a.onnx")}
    served = {path.replace(" ", "%20"): content for path, content in served.items()}
    files = [unquote(path.removeprefix(folder.removesuffix("onnx"))) for path in served] + ["model.safetensors"]
    listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files]
    served[f"/api/models/me/net/tree/{quote(revision, safe='')}"] = json.dumps(listing).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = served.get(urlsplit(self.path).path, b"")
            self.send_response(200 if content else 404)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            if not content:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(served.get(urlsplit(self.path).path, b""))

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


@pytest.mark.slow
@pytest.mark.parametrize("revision", ["refs/pr/3"])
def test_an_address_from_the_browser_is_the_same_case(inferlap, hub, models):
    local = inferlap.json("plan", models / "mnist_external/mnist.onnx")["cases"]
    site = "https://huggingface.co/me/net"  # The client asks HF_ENDPOINT, whatever site the address names.
    download = f"{site}/resolve/refs%2Fpr%2F3/onnx/mnist.onnx?download=true"
    page = f"{hub['HF_ENDPOINT']}/me/net/blob/refs/pr/3/onnx/mnist.onnx"
    for word in (download, f"model={page}"):
        assert inferlap.json("plan", word, env=hub)["cases"] == local


@pytest.mark.slow
def test_globs_and_folders_give_their_models_also_offline(inferlap, hub):
    def names(address, **env):
        return [case["model"] for case in inferlap.json("plan", f"model={address}", env=hub | env)["cases"]]

    assert names("hf://me/net@v1/**/*") == ["mnist.onnx", "a.onnx", "q 8.onnx"]
    assert names("https://huggingface.co/me/net/tree/v1/onnx") == ["mnist.onnx", "q 8.onnx"]
    assert names("hf://me/net@v1/*/[!m]*.onnx", HF_HUB_OFFLINE="1") == ["q 8.onnx"]
    assert "Its models: onnx/mnist.onnx" in inferlap("plan", "hf://me/net@v1/*.onnx", env=hub, status=2).stderr


@pytest.mark.slow
def test_another_site_is_refused(inferlap, hub):
    elsewhere = f"{hub['HF_ENDPOINT']}/me/net/resolve/v1/onnx/mnist.onnx".replace("127.0.0.1", "localhost")
    assert "only from the Hugging Face Hub" in inferlap("plan", elsewhere, env=hub, status=2).stderr
