"""Each format and depth of image, against Pillow, and the files that are refused."""

import itertools
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from test_images import identity, noise, save

HEIGHT, WIDTH = 19, 21
RUN = "run model.onnx --data in --out out.npz"
PHOTO = Image.fromarray(noise(HEIGHT, WIDTH, 4))
DEEP = np.random.default_rng(0).integers(0, 65536, (HEIGHT, WIDTH, 3), np.uint16)


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


def tiff(values, meaning, *, order="<", planar=False, tile=None, tags=None):
    """Deflated, in the layouts that Pillow does not write."""
    height, width, samples = values.shape
    rows, columns = (tile, tile) if tile else (4, width)
    stored = values.astype(values.dtype.newbyteorder(order))
    if tile:
        stored = np.pad(stored, [(0, -height % tile), (0, -width % tile), (0, 0)])
    planes = np.split(stored, samples, 2) if planar else [stored]
    corners = itertools.product(planes, range(0, height, rows), range(0, width, columns))
    blocks = [zlib.compress(plane[y : y + rows, x : x + columns].tobytes()) for plane, y, x in corners]
    sizes = [len(block) for block in blocks]
    offsets = list(itertools.accumulate(sizes[:-1], initial=8))
    layout = {322: [tile], 323: [tile], 324: offsets, 325: sizes} if tile else {273: offsets, 278: [rows], 279: sizes}
    fields = {256: [width], 257: [height], 258: [8 * values.itemsize] * samples, 259: [8], 262: [meaning]}
    fields |= {277: [samples], 284: [1 + planar], **layout, **(tags or {})}
    body, entries = b"".join(blocks), b""
    for tag, numbers in sorted(fields.items()):
        packed = struct.pack(f"{order}{len(numbers)}H", *numbers)
        place = packed.ljust(4, b"\0") if len(packed) <= 4 else struct.pack(f"{order}I", 8 + len(body))
        entries += struct.pack(f"{order}HHI", tag, 3, len(numbers)) + place
        body += packed
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + struct.pack(f"{order}H", len(fields)) + entries + bytes(4)


def deep_png(values):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def bmp(rows, bits, *, height=HEIGHT, compression=0, more_header=b"", palette=b""):
    pixels = b"".join(bytes(row) + bytes(-len(bytes(row)) % 4) for row in rows)
    fields = (40 + len(more_header), WIDTH, height, 1, bits, compression, len(pixels), 0, 0, len(palette) // 4, 0)
    header = struct.pack("<IiiHHIIiiII", *fields) + more_header + palette
    return b"BM" + struct.pack("<III", 14 + len(header) + len(pixels), 0, 14 + len(header)) + header + pixels


def write_webp():
    for mode, lossless in itertools.product(["L", "RGB", "RGBA"], [False, True]):
        save(PHOTO.convert(mode), f"in/{mode}{lossless}.webp", lossless=lossless)
    save(PHOTO, "in/moving.webp", save_all=True, append_images=[PHOTO.rotate(180)])


def write_bmp():
    for mode in ["1", "L", "P", "RGB", "RGBA"]:
        save(PHOTO.convert(mode), f"in/{mode}.bmp")
    colours = noise(16, 1, 4, seed=1)
    write("in/downwards.bmp", bmp(noise(HEIGHT, WIDTH), 24, height=-HEIGHT))
    write("in/nibbles.bmp", bmp(noise(HEIGHT, 11, 1), 4, palette=colours.tobytes()))
    for name, palette in {"two": colours[:2].tobytes(), "inverse": b"\xff\xff\xff\0" + bytes(4)}.items():
        write(f"in/{name}.bmp", bmp(noise(HEIGHT, 3, 1), 1, palette=palette))
    masks = struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000).ljust(84, b"\0")
    write("in/masked.bmp", bmp(noise(HEIGHT, WIDTH, 4), 32, compression=3, more_header=masks))
    write("in/masked-early.bmp", bmp(noise(HEIGHT, WIDTH, 4), 32, compression=3, palette=masks[:12]))


def write_tiff():
    modes = ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"]
    for mode, compression in itertools.product(modes, ["raw", "tiff_lzw", "packbits", "tiff_adobe_deflate"]):
        save(PHOTO.convert(mode), f"in/{mode}-{compression}.tiff", compression=compression)
    for mode in ["L", "RGB", "YCbCr"]:
        save(PHOTO.convert(mode), f"in/{mode}-jpeg.tif", compression="jpeg")
    save(PHOTO.convert("1"), "in/fax.tif", compression="group4")
    save(PHOTO.convert("RGB"), "in/big.tif", big_tiff=True)
    for planar, tile in itertools.product([False, True], [None, 16]):
        write(f"in/{planar}-{tile}.tif", tiff(noise(HEIGHT, WIDTH), 2, planar=planar, tile=tile))
    write("in/white-is-zero.tif", tiff(noise(HEIGHT, WIDTH, 1), 0))
    write("in/multiplied.tif", tiff(noise(HEIGHT, WIDTH, 4), 2, tags={338: [1]}))


def write_gif():
    for mode, interlace in itertools.product(["1", "L", "P", "RGBA"], [False, True]):
        save(PHOTO.convert(mode), f"in/{mode}{interlace}.gif", interlace=interlace)
    save(PHOTO.convert("P"), "in/moving.gif", save_all=True, append_images=[PHOTO.rotate(180).convert("P")])
    for name, options in {"offset": {}, "clear": {"transparency": 5}}.items():
        save(PHOTO.convert("RGB").quantize(16).crop((0, 0, 9, 7)), f"in/{name}.gif", **options)
        content = Path(f"in/{name}.gif").read_bytes()
        content = content.replace(struct.pack("<c4H", b",", 0, 0, 9, 7), struct.pack("<c4H", b",", 3, 2, 9, 7))
        write(f"in/{name}.gif", content[:6] + struct.pack("<2H", WIDTH, HEIGHT) + content[10:])


def write_pnm():
    for mode in ["1", "L", "RGB"]:
        save(PHOTO.convert(mode), f"in/{mode}.pnm")
    for (kind, channels), white in itertools.product([(2, 1), (3, 3), (5, 1), (6, 3)], [1, 6, 100, 254]):
        values = noise(HEIGHT, WIDTH, channels) % (white + 1)
        content = values.tobytes() if kind > 3 else " ".join(map(str, values.flat)).encode()
        write(f"in/{kind}-{white}.pnm", f"P{kind}\n# a comment\n{WIDTH} {HEIGHT}\n{white}\n".encode() + content)
    write("in/text.pbm", f"P1 {WIDTH} {HEIGHT}\n{''.join(map(str, (noise(HEIGHT, WIDTH, 1) % 2).flat))}".encode())


WRITERS = [write_webp, write_bmp, write_tiff, write_gif, write_pnm]


def assert_pillow_s(cli, mode="RGB"):
    identity(cli, f"N,{HEIGHT},{WIDTH},{len(mode)}")
    for path, y in zip(sorted(Path("in").iterdir()), cli.run(data="in")["y"], strict=True):
        with path.open("rb") as file:
            assert np.array_equal(y.squeeze(), ImageOps.exif_transpose(Image.open(file)).convert(mode)), path


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("writer", WRITERS)
def test_each_format_gives_pillow_s_pixels(cli, writer, mode):
    writer()
    assert_pillow_s(cli, mode)


def test_each_orientation_is_turned_upright(cli):
    for turn, extension in itertools.product(range(1, 9), ["webp", "tiff"]):
        exif = Image.Exif()
        exif[0x112] = turn
        save(noise(*((WIDTH, HEIGHT) if turn > 4 else (HEIGHT, WIDTH))), f"in/{turn}.{extension}", exif=exif)
    assert_pillow_s(cli)


def test_the_content_decides_and_not_the_name(cli):
    for kind in ["PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "PPM"]:
        for extension in ["", ".dat", ".jpg", ".heic"]:
            save(PHOTO.convert("RGB"), f"in/{kind}{extension}", format=kind)
    assert_pillow_s(cli)
    count = len(list(Path("in").iterdir()))
    for name, text in {"cars.txt": "BMW, from the front and the side", "README": "P1 is the first patient"}.items():
        Path("in", name).write_text(text)
    assert len(cli.run(data="in")["y"]) == count


@pytest.mark.parametrize("writer", WRITERS)
def test_damage_is_named_or_harmless(cli, writer):
    identity(cli, "N,4,4,3")
    writer()
    random = np.random.default_rng(0)
    for path in sorted(Path("in").iterdir()):
        content = np.fromfile(path, np.uint8)
        write("bad/a", content[: len(content) // 2].tobytes())
        assert cli("plan model.onnx --data bad", 1).stderr.startswith("error: bad/a"), path
        content[random.integers(12, len(content), 4)] = random.integers(0, 256, 4)
        write("bad/a", content.tobytes())
        done = subprocess.run([cli.program, *RUN.replace(" in ", " bad ").split()], capture_output=True, timeout=60)
        assert done.returncode == 0 or (done.returncode in (1, 2) and b"bad" in done.stderr), path


REFUSED = {
    "a.heic": (b"\0\0\0\x18ftypheic", "HEIC"),
    "a.jpg": (b"\0\0\0\x18ftypavif", "AVIF"),
    "IM0001": (bytes(128) + b"DICM", "DICOM"),
    "a.jp2": (b"\0\0\0\x0cjP  \r\n", "JPEG 2000"),
    "a.tga": (bytes(40), "TGA"),
    "a.nii.gz": (b"\x1f\x8b", "NIfTI"),
    "a.NEF": (tiff(noise(4, 4), 2), "camera raw"),
    "float.tif": (tiff(np.ones((4, 4, 1), np.float32), 1, tags={339: [3]}), "floating-point"),
    "signed.tif": (tiff(np.ones((4, 4, 1), np.int16), 1, tags={339: [2]}), "signed"),
    "bands.tif": (tiff(noise(4, 4, 6), 1), "6 channels"),
    "runs.bmp": (bmp([b"\0\1"], 8, compression=1), "compression"),
    "huge.ppm": (b"P6 99999 99999 255 ", "make the image smaller"),
    "huge.bmp": (bmp([], 24, height=2**30), "make the image smaller"),
    "huge.tif": (tiff(noise(4, 4), 2, tags={256: [65535], 257: [65535], 278: [65535]}), "make the image smaller"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_image_that_cannot_be_read_is_never_left_out(cli, name):
    identity(cli, "N,4,4,3")
    save(PHOTO, "in/good.png")
    write(f"in/{name}", REFUSED[name][0])
    cli.fails(RUN, f"in/{name}", REFUSED[name][1])


def test_a_stack_of_pages_is_refused(cli):
    identity(cli, "N,4,4,3")
    save(PHOTO, "in/a.tif", save_all=True, append_images=[PHOTO])
    cli.fails(RUN, "in/a.tif", "several pages")


@pytest.mark.parametrize("name", ["cat/gone.webp", "dog", "stray.png"])
def test_broken_links_and_images_with_no_class(cli, name):
    identity(cli, "N,4,4,3", "float")
    save(PHOTO, "in/cat/a.png")
    Path("in", name).symlink_to("cat/a.png" if name == "stray.png" else "nowhere")
    cli.fails("eval model.onnx --data in --loss cross-entropy", f"in/{name}")


def test_sixteen_bits_are_kept(cli):
    write("in/a.png", deep_png(DEEP))
    write("in/b.ppm", f"P6 {WIDTH} {HEIGHT} 65535\n".encode() + DEEP.astype(">u2").tobytes())
    write("in/c.tif", tiff(DEEP, 2, order=">", planar=True))
    write("in/d.tif", tiff(np.rot90(DEEP), 2, tile=16, tags={274: [6]}))
    identity(cli, f"N,{HEIGHT},{WIDTH},3", "int32")
    assert np.array_equal(cli.run(data="in")["y"], [DEEP] * 4)
    identity(cli, f"N,{HEIGHT},{WIDTH},3", "float")
    np.testing.assert_allclose(cli.run(data="in")["y"], [DEEP / 65535] * 4, atol=1e-7)
    identity(cli, f"N,{HEIGHT},{WIDTH},3", "int16")
    cli.fails(RUN, "in/", "i16")


def test_sixteen_bits_are_resized_as_pillow_does(cli):
    identity(cli, "N,8,9", "int32")
    save(DEEP[..., 0].copy(), "in/a.png")
    want = np.array(Image.open("in/a.png").resize((9, 8), Image.BILINEAR))
    assert np.abs(cli.run("--stretch", data="in")["y"][0] - want).max() <= 1


def test_the_bits_in_use(cli):
    save(np.uint16([[0, 1000, 4095]]), "in/a.png")
    identity(cli, "N,1,3")
    cli.fails(RUN, "in/a.png", "--image-bits 12", status=2)
    assert cli.run("--image-bits 12", data="in")["y"].tolist() == [[[0, 62, 255]]]
    cli.fails(f"{RUN} --image-bits 10", "in/a.png", "4095", "1023")

    save(np.uint8([[0, 51, 255]]), "in/b.png")
    identity(cli, "N,1,3", "int32")
    cli.fails(RUN, "in/a.png", "in/b.png", "--image-bits", status=2)
    assert cli.run("--image-bits 12", data="in")["y"].tolist() == [[[0, 1000, 4095]], [[0, 819, 4095]]]
    identity(cli, "N,1,3", "float")
    np.testing.assert_allclose(cli.run("--image-bits 12", data="in")["y"][:, 0], [[0, 1000 / 4095, 1], [0, 0.2, 1]])
    Path("in/a.png").unlink()
    cli.fails(f"{RUN} --image-bits 12", "--image-bits", status=2)


def test_masks_in_each_lossless_format(cli):
    size = f"{HEIGHT},{WIDTH}"
    cli.model(f"g (float[N,3,{size}] x, int64[N,{size}] m) => (int64[N,{size}] y) {{ y = Identity(m) }}")
    labels = noise(HEIGHT, WIDTH, 1)[..., 0] % 5
    grey, indexed = Image.fromarray(labels), Image.fromarray(labels)
    indexed.putpalette(noise(5, 1).tobytes())
    masks = {f"grey-{kind}.{kind}": (grey, labels) for kind in ["gif", "bmp", "tif", "pgm", "webp"]}
    masks |= {f"indexed-{kind}.{kind}": (indexed, labels) for kind in ["gif", "bmp", "tif"]}
    masks |= {f"bit-{kind}.{kind}": (labels > 2, labels > 2) for kind in ["bmp", "tif", "pbm"]}
    masks |= {f"deep-{kind}.{kind}": (DEEP[..., 0].copy(), DEEP[..., 0]) for kind in ["tif", "pgm"]}
    for name, (mask, _) in masks.items():
        save(PHOTO, f"in/{Path(name).stem}.png")
        save(mask, f"masks/{name}", lossless=True)
    found = cli.run("--data m=masks", data="x=in")["y"]
    for name, y in zip(sorted(masks), found, strict=True):
        assert np.array_equal(y, masks[name][1]), name
    save(grey, "masks/grey-webp.webp")
    cli.fails("run model.onnx --data x=in --data m=masks --out out.npz", "grey-webp.webp", "lossy")
