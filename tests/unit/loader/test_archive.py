import gzip
import io
import random
import tarfile

import pytest

from holdshort.loader.core.archive import MAX_FILES, MAX_REGO_BYTES, memory_needed
from holdshort.loader.core.failures import MIB, BundleError
from tests.support.bundles import ALLOW, tarball


def measure(packed):
    return memory_needed(io.BytesIO(packed), 8 * MIB)


def member(name, **fields):
    info = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(info, field, value)
    return info.tobuf(tarfile.GNU_FORMAT)


def test_equal_files_pack_to_equal_bytes():
    assert tarball(ALLOW) == tarball(ALLOW)


def test_only_what_opa_reads_costs_memory():
    plain = measure(tarball({"/p.rego": ALLOW}))
    assert measure(tarball({"/p.rego": ALLOW, "notes.txt": "x" * MIB})) == plain
    assert measure(tarball({"/p.rego": ALLOW, "a/data.json": "x" * MIB})) == plain + 16 * MIB


REFUSED = {
    "uncompressed": (gzip.decompress(tarball(ALLOW)), "BundleMalformed"),
    "cut off": (tarball(ALLOW)[:-6], "BundleMalformed"),
    "wrong checksum": (tarball(ALLOW)[:-8] + bytes(8), "BundleMalformed"),
    "inner dots": (tarball({"a/../../p.rego": ALLOW}), "BundleMalformed"),
    "wasm": (tarball({"p.rego": ALLOW, "policy.wasm": ""}), "BundleMalformed"),
    "symbolic link": (gzip.compress(member("p.rego", type=tarfile.SYMTYPE)), "BundleMalformed"),
    "device": (gzip.compress(member("p.rego", type=tarfile.CHRTYPE)), "BundleMalformed"),
    "long header": (gzip.compress(member("x", type=b"L", size=2**40)), "BundleMalformed"),
    "chained headers": (gzip.compress(member("x", type=b"L") * 5000), "BundleMalformed"),
    "data only": (tarball({"data.json": "{}"}), "BundleEmpty"),
    "claims a size": (gzip.compress(member("p.rego", size=2**40)), "BundleTooLarge"),
    "bomb after the end": (tarball(ALLOW) + gzip.compress(bytes(9 * MIB)), "BundleTooLarge"),
    "many files": (gzip.compress(member("x") * (MAX_FILES + 1)), "BundleTooLarge"),
    "much Rego": (tarball("#" * (MAX_REGO_BYTES + 1)), "BundleTooLarge"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused(case):
    packed, reason = REFUSED[case]
    with pytest.raises(BundleError) as raised:
        measure(packed)
    assert raised.value.reason == reason


def test_damage_gives_a_reason_and_never_another_exception():
    chance, rejected = random.Random(1), 0
    plain = gzip.decompress(tarball({"é" * 80 + ".rego": ALLOW, "data.json": "{}"}))
    for _ in range(500):
        damaged = bytearray(plain)
        damaged[chance.randrange(1536)] = chance.randrange(256)
        try:
            measure(gzip.compress(damaged))
        except BundleError:
            rejected += 1
    assert rejected
