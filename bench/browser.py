"""Trains the browser demo's network on Fashion-MNIST in headless Chromium, and natively."""

import functools
import gzip
import http.server
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from selenium import webdriver

ROOT = Path(__file__).parents[1]
WASM = ROOT / "build/cross/wasm"
STEPS = 1875  # one epoch


class QuietFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def lay_out(folder: Path) -> None:
    data = Path(
        subprocess.check_output([sys.executable, ROOT / "examples/fashion_mnist/dataset.py"], text=True).strip()
    )
    for file in data.glob("*-ubyte.gz"):
        header = 16 if "images" in file.name else 8
        (folder / file.name.split("-idx")[0]).write_bytes(gzip.decompress(file.read_bytes())[header:])
    for file in (WASM / "package/index.js", WASM / "demo/step.loom", ROOT / "bench/browser.js"):
        shutil.copy(file, folder)


def native_seconds(folder: Path) -> float:
    images, labels = (np.fromfile(folder / f"train-{part}", np.uint8) for part in ("images", "labels"))
    save_file({"image": images.reshape(-1, 1, 28, 28), "target": labels}, folder / "data.safetensors")
    words = [
        "train",
        "step.loom",
        "--data",
        "data.safetensors",
        "--steps",
        str(STEPS),
        "--threads",
        "1",
        "--log",
        "log",
    ]
    subprocess.run([ROOT / "build/bin/gradloom-runtime", *words], cwd=folder, check=True, capture_output=True)
    return statistics.median(float(json.loads(line)["seconds"]) for line in (folder / "log").read_text().splitlines())


def in_browser(folder: Path) -> str:
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(QuietFiles, directory=str(folder)))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    options = webdriver.ChromeOptions()
    for argument in ("--headless", "--no-sandbox"):  # the sandbox cannot start in a container
        options.add_argument(argument)
    with server, webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.set_script_timeout(110)
        browser.get(f"http://127.0.0.1:{server.server_port}/")
        ask = """const [message, done] = arguments, worker = new Worker("browser.js");
            worker.onmessage = ({data}) => done(data); worker.postMessage(message);"""
        return f"Chromium {browser.capabilities['browserVersion']}: {browser.execute_async_script(ask, STEPS)}"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        lay_out(Path(name))
        print(in_browser(Path(name)))
        print(f"native, on one thread: {1e3 * native_seconds(Path(name)):.2f} ms a step")


if __name__ == "__main__":
    main()
