"""Gets Fashion-MNIST, and prints the folder that holds its four IDX files."""

import gzip
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
import zlib
from pathlib import Path

CREDIT = "Fashion-MNIST is by Zalando Research (Xiao, Rasul and Vollgraf, 2017), under the MIT licence."

TRAIN_IMAGES = "train-images-idx3-ubyte.gz"
TRAIN_LABELS = "train-labels-idx1-ubyte.gz"
TEST_IMAGES = "t10k-images-idx3-ubyte.gz"
TEST_LABELS = "t10k-labels-idx1-ubyte.gz"

# Of the decompressed content, because Debian compresses the files anew.
SHA256 = {
    TRAIN_IMAGES: "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    TRAIN_LABELS: "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    TEST_IMAGES: "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    TEST_LABELS: "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}

DEBIAN_PACKAGE = "dataset-fashion-mnist"
INSTALLED = Path("/usr/share/datasets/fashion-mnist")
PUBLISHER = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"


def is_intact(folder: Path) -> bool:
    try:
        return all(
            hashlib.sha256(gzip.decompress((folder / name).read_bytes())).hexdigest() == digest
            for name, digest in SHA256.items()
        )
    except (OSError, EOFError, zlib.error):
        return False


def from_debian(scratch: Path) -> Path:
    """Unpacks the package. Private package lists need neither root nor an earlier `apt-get update`."""
    (scratch / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
    # The status is ignored: one unreachable source among several fails the update, but not the download.
    subprocess.run([*apt, "update"], check=False, capture_output=True)
    subprocess.run([*apt, "download", DEBIAN_PACKAGE], cwd=scratch, check=True, capture_output=True)
    subprocess.run(["dpkg-deb", "-x", *scratch.glob("*.deb"), scratch], check=True)
    return scratch / INSTALLED.relative_to("/")


def from_publisher(scratch: Path) -> Path:
    for name in SHA256:
        with urllib.request.urlopen(f"{PUBLISHER}/{name}", timeout=60) as response, (scratch / name).open("wb") as file:
            shutil.copyfileobj(response, file)
    return scratch


def fetch() -> Path:
    """The folder of a verified copy: the system's, the cached one, or else a new download."""
    cache = Path(os.environ.get("GRADLOOM_CACHE", Path.home() / ".cache/gradloom")).absolute() / "fashion-mnist"
    for folder in (INSTALLED, cache):
        if is_intact(folder):
            return folder

    cache.mkdir(parents=True, exist_ok=True)
    sources = {f"the package {DEBIAN_PACKAGE}": from_debian} if shutil.which("apt-get") else {}
    sources[PUBLISHER] = from_publisher
    for source, download in sources.items():
        print(f"Getting Fashion-MNIST from {source}", file=sys.stderr)
        # Inside the cache, so that each file arrives by an atomic rename.
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            try:
                folder = download(Path(scratch))
            except (OSError, subprocess.CalledProcessError) as error:
                print(f"  failed: {error}", file=sys.stderr)
                continue
            if is_intact(folder):
                for name in SHA256:
                    (folder / name).replace(cache / name)
                return cache
            print("  failed: the files do not match their SHA-256 sums", file=sys.stderr)
    sys.exit(f"Cannot get Fashion-MNIST. Put {', '.join(SHA256)} from {PUBLISHER} in {cache}.")


if __name__ == "__main__":
    print(fetch())
