"""Makes a relocatable archive and a self-contained wheel, in build/package. `./dev package` builds, and runs this.

NVIDIA's libraries and MPI's are never bundled: the modules load those of the machine, which know its hardware.
"""

import argparse
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLCHAIN = Path(sys.prefix).resolve()
THE_MACHINES = ("libcublas", "libcuda", "libcudnn", "libnccl", "libnvrtc", "libmpi")


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def is_binary(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def dependencies(binary: Path) -> dict[str, Path]:
    """The libraries that come from the toolchain, by the names that they are loaded under."""
    found = {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (/.+) \(0x", run("ldd", binary))}
    needed: dict[str, Path] = {}
    waiting = [binary]
    while waiting:
        for name in run("patchelf", "--print-needed", waiting.pop()).split():
            is_wanted = name in found and name not in needed and not name.startswith(THE_MACHINES)
            if is_wanted and found[name].is_relative_to(TOOLCHAIN):
                waiting.append(needed.setdefault(name, found[name]))
    return needed


def weaken_unique_symbols(library: Path) -> None:
    """The loader lets a process have one definition of each GNU unique symbol, whatever the libraries are called. A
    libstdc++ that is loaded later would then take half of its locale from the bundled one, and crash."""
    unique, weak, entry_bytes, binding_byte = 10, 2, 24, 4
    table = re.search(r"\.dynsym +DYNSYM +\w+ (\w+) (\w+)", run("readelf", "--section-headers", "--wide", library))
    assert table, f"{library} has no dynamic symbols"
    start, size = (int(field, 16) for field in table.groups())
    content = bytearray(library.read_bytes())
    for at in range(start + binding_byte, start + size, entry_bytes):
        if content[at] >> 4 == unique:
            content[at] = weak << 4 | content[at] & 0xF
    library.write_bytes(content)


def copy_licenses(libraries: list[Path], folder: Path) -> None:
    """Those of the conda packages that the libraries belong to."""
    wanted = {str(path.relative_to(TOOLCHAIN)) for path in libraries}
    for record in map(json.loads, map(Path.read_text, sorted(TOOLCHAIN.glob("conda-meta/*.json")))):
        if wanted.isdisjoint(record["files"]):
            continue
        (own := folder / record["name"]).mkdir(parents=True)
        (own / "PACKAGE").write_text(f"{record['name']} {record['version']}: {record.get('license', '')}\n")
        if (texts := Path(record.get("extracted_package_dir", "")) / "info/licenses").is_dir():
            shutil.copytree(texts, own, dirs_exist_ok=True)


def bundle(prefix: Path) -> None:
    """Copies what the binaries need to lib/gradloom, under names that no other copy in a process can have."""
    own = [path for path in prefix.rglob("*") if is_binary(path)]
    needed = {name: path for binary in own for name, path in dependencies(binary).items()}
    private = prefix / "lib/gradloom"
    private.mkdir(exist_ok=True)
    names = {}
    for name, path in needed.items():
        names[name] = name.replace(".so", f"-{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}.so", 1)
        shutil.copy(path, private / names[name])
    copies = [private / name for name in names.values()]
    for binary in own + copies:
        run("strip", "--strip-unneeded", binary)
        weaken_unique_symbols(binary)
        folders = (f"$ORIGIN/{os.path.relpath(folder, binary.parent)}" for folder in (private, private.parent))
        edits = ["--set-soname", binary.name] if binary in copies else []
        for name in run("patchelf", "--print-needed", binary).split():
            edits += ["--replace-needed", name, names[name]] if name in names else []
        run("patchelf", *edits, "--set-rpath", ":".join(folders), "--force-rpath", binary)
    copy_licenses(list(needed.values()), prefix / "share/doc/gradloom/bundled")


def make_archive(scratch: Path, destination: Path) -> None:
    version = run(ROOT / "build/bin/gradloom", "--version").split()[1]
    prefix = scratch / f"gradloom-{version}-{platform.system().lower()}-{platform.machine()}"
    run("cmake", "--install", ROOT / "build", "--prefix", prefix)
    bundle(prefix)
    with tarfile.open(destination / f"{prefix.name}.tar.gz", "w:gz", compresslevel=6) as archive:
        archive.add(prefix, prefix.name)


def make_wheel(scratch: Path, destination: Path) -> None:
    # With the same flags, in a folder at the same depth, ccache has every object already.
    settings = ["-Cbuild-dir=build-wheel", "-Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON"]
    run(sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", *settings, "-w", scratch, ROOT)
    run(sys.executable, "-m", "wheel", "unpack", "-d", scratch / "wheel", next(scratch.glob("*.whl")))
    contents = next((scratch / "wheel").iterdir())
    bundle(contents / "gradloom")
    run(sys.executable, "-m", "wheel", "pack", "-d", destination, contents)


def main() -> None:
    argparse.ArgumentParser("./dev package", description=__doc__).parse_args()
    destination = ROOT / "build/package"
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        (made := Path(folder) / "package").mkdir()
        make_archive(Path(folder), made)
        make_wheel(Path(folder), made)
        shutil.rmtree(destination, ignore_errors=True)
        made.rename(destination)
    for path in sorted(destination.iterdir()):
        print(f"{path.relative_to(ROOT)}  {path.stat().st_size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
