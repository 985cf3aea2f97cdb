"""WebAssembly in Node, and the example's page in Chromium."""

import http.server
import os
import shutil
import threading
from functools import partial

import numpy as np
import pytest
from PIL import Image

import lanewise as lw
from tests.exporting.library.support import (
    EXAMPLES,
    HERE,
    check_models,
    needs_zig,
    output_of,
    with_awkward_names,
)

pytestmark = [pytest.mark.slow, needs_zig]
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
#: Node 22 has relaxed SIMD by default, and no flag for it.
_RELAXED = "--experimental-wasm-relaxed-simd"


@needs_node
def test_models_are_right_with_and_without_relaxed_simd(zoo, tmp_path):
    flags = [_RELAXED] * (_RELAXED in output_of("node", "--v8-options"))
    command = ["node", *flags, HERE / "run.mjs"]
    runs = {"relaxed_simd": (command, "best"), "simd128": (command, "simd128")}
    check_models(zoo, tmp_path, "wasm", runs)


@needs_node
def test_the_loader(tmp_path):
    model, name = with_awkward_names()
    lw.export(model, tmp_path, platform="wasm", target="simd128", name="table")
    (tmp_path / "name").write_bytes(name.encode())
    assert {x.name for x in tmp_path.glob("table*")} == {"table.mjs", "table.wasm", "table.weights"}
    shutil.copy(HERE / "loader.mjs", tmp_path)
    output_of("node", "loader.mjs", cwd=tmp_path)


class Site(http.server.SimpleHTTPRequestHandler):
    """A headless browser stops once its page has loaded. So a picture is held up until the page
    has changed its status."""

    is_finished = threading.Event()
    WATCH = b"""<img hidden src="wait"><script>
        new MutationObserver(() => requestAnimationFrame(() => fetch("finished")))
            .observe(document.querySelector("[role=status]"), { childList: true });
    </script>"""

    def do_GET(self):
        if self.path == "/finished":
            self.is_finished.set()
        elif self.path == "/wait":
            self.is_finished.wait(200)
        super().do_GET()


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_draws_the_mesh_on_the_face(zoo, tmp_path):
    for name, file in {"detector": "detection_short_range", "mesher": "landmark"}.items():
        path = zoo(f"mp_face_{file}.tflite")
        lw.export(path, tmp_path, platform="wasm", name=name, target="relaxed_simd")
    shutil.copy(zoo("grace_hopper.jpg"), tmp_path / "photo.jpg")
    (tmp_path / "index.html").write_bytes((EXAMPLES / "face_mesh.html").read_bytes() + Site.WATCH)
    flags = [
        *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
        *("--disable-component-update", "--disable-sync", "--disable-quic", "--no-proxy-server"),
        *(f"--user-data-dir={tmp_path / 'profile'}", "--window-size=800,1000"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        *("--dump-dom", f"--screenshot={tmp_path / 'page.png'}"),
    ]
    site = partial(Site, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), site) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = output_of("chromium", *flags, f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()
    assert ">Placed 468 points, on relaxed_simd.<" in page
    with Image.open(tmp_path / "page.png") as shot:
        pixels = np.asarray(shot.convert("RGB"), int)
    dark = pixels.max(axis=-1) < 250
    corner = [np.flatnonzero(dark.sum(axis) > 480)[0] for axis in (0, 1)]
    mesh = Image.fromarray(abs(pixels - (0x5E, 0xF2, 0xD0)).max(axis=-1) < 40).getbbox()
    np.testing.assert_allclose(np.subtract(mesh, corner * 2), (170, 130, 360, 335), atol=12)
