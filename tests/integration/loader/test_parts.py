"""Bundles with includes and documents."""

import io
import json
import subprocess
import tarfile

from holdshort.runtime.programs import OPA
from tests.support.bundles import rego, tarball
from tests.support.documents import secret
from tests.support.waiting import eventually

USER = 'input.attributes.request.http.headers["x-user"]'
OFTEN = {"pollInterval": "100ms"}


def roles(*admins):
    return {"roles/data.json": json.dumps({"admins": admins})}


def library(function):
    return {"policy.rego": f"package lib\n\n{function}(user) if user in data.roles.admins\n"}


def calling(function):
    return rego(f"default allow := false\n\nallow if data.lib.{function}({USER})")


async def test_each_part_is_updated_whatever_ails_the_others(loader, server):
    await loader.start()
    include = [{"url": server.put("lib", library("may"))}]
    data = [{"path": "roles/admins", "url": server.put("admins", b'["ada"]')}]
    said = await loader.load(
        "a", url=server.put("own", calling("may")), include=include, data=data, **OFTEN
    )
    assert (said["state"], await loader.status("a")) == ("ok", 200)

    server.hang("lib")
    server.put("own", "not Rego")
    await loader.says("a", state="warn", reason="PolicyInvalid")
    server.put("admins", b'\xef\xbb\xbf["bob"]')
    await loader.comes_to(200, "a", "bob")

    server.put("own", calling("can"))  # each fails with the other's last good copy
    server.put("lib", library("can"))
    await loader.says("a", state="ok")

    server.put("admins", b"<html>")
    said = await loader.says("a", state="warn", reason="BundleMalformed")
    assert said["message"].startswith("spec.data[0]: the document is not JSON")
    assert [await loader.status("a", name) for name in ("ada", "bob")] == [403, 200]
    await eventually(lambda: len(loader.engines()) == 1)
    assert len(list(loader.stack.folder.rglob("bundle-*/*.tar.gz"))) == 3


async def test_a_revision_shares_the_parts_that_it_leaves_as_they_were(stack, loader, server):
    await loader.start()
    include = [{"url": server.put("lib", library("may"))}]
    data = [{"path": "roles/admins", "url": server.put("admins", b'["ada"]')}]
    parts = {"include": include, "data": data, **OFTEN}
    first = await loader.load("a", calling("may"), **parts)

    assert (await loader.load("a", calling("can"), **parts))["reason"] == "PolicyInvalid"
    server.put("admins", b'["bob"]')
    await loader.comes_to(403, "a", "ada")
    await stack.stop("loader")
    server.put("admins", b'["eve"]')
    await stack.start("loader")
    await loader.comes_to(200, "a", "eve")
    await loader.says("a", reason="PolicyInvalid", active_revision=first["revision"])
    server.put("lib", library("can"))
    await loader.says("a", state="ok")

    del server.bundles["admins"]
    await loader.load("a", rego("allow := false"), **parts)
    await loader.comes_to(403, "a", "eve")
    await loader.says("a", state="warn", reason="DownloadFailed")
    await loader.load("a", rego("allow := count(data.roles) == 0\ndefault allow := true"))
    await loader.says("a", state="ok")
    assert await loader.status("a") == 200


async def test_one_stale_part_is_too_much(loader, server):
    await loader.start()
    data = [{"path": "open", "url": server.put("open", b"true")}]
    await loader.load("a", rego("allow := data.open"), data=data, maxStaleness="1s")
    del server.bundles["open"]
    await loader.says("a", reason="TooStale")
    assert await loader.status("a") == 503
    server.put("open", b"true")
    await loader.comes_to(200, "a")


async def test_no_part_reaches_into_anothers_roots(loader, server):
    await loader.start(max_download_mib=1)
    intruder = {"x.rego": rego("allow := true")}
    same_names = {"x": "package x\ny := http.send({})", "z": "package z\ny := 1"}
    large = b"0" * 600_000
    cases = {
        "inferred": {"include": [{"url": server.put("inferred", intruder)}]},
        "hidden": {
            "include": [{"url": server.put("hidden", intruder | {".manifest": '{"roots":["x"]}'})}]
        },
        "document": {"data": [{"path": "envoy", "url": server.put("document", b"{}")}]},
        "shadowed": {"include": [{"url": server.put(n, text)} for n, text in same_names.items()]},
        "empty": {"include": [{"url": server.put("empty", {"data.json": "{}"})}]},
        "absent": {"include": [{"url": server.url("absent")}]},
        "large": {"data": [{"path": path, "url": server.put("large", large)} for path in "ab"]},
    }
    said = {
        name: await loader.load(name, rego("default allow := false"), **spec)
        for name, spec in cases.items()
    }
    assert {name: one["reason"] for name, one in said.items()} == {
        "inferred": "RootsOverlap",
        "hidden": "PolicyInvalid",
        "document": "RootsOverlap",
        "shadowed": "BuiltinForbidden",
        "empty": "BundleEmpty",
        "absent": "DownloadFailed",
        "large": "BundleTooLarge",
    }
    assert "envoy of spec.data[0] overlaps the root envoy/authz of" in said["document"]["message"]
    assert said["absent"]["message"].startswith("spec.include[0]: http://")
    assert {await loader.status(name) for name in cases} == {503}


async def test_a_fault_in_rego_names_the_include_that_has_it(loader, server):
    """Every part calls its file `policy.rego`."""
    await loader.start()
    sound = {"url": server.put("sound", {"policy.rego": "package other\n\nf(_) := true"})}
    sending, reading = "http.send({})", "input.attributes.destination.principal"
    cases = [
        ("BuiltinForbidden", sending, "true", "http.send is off"),
        ("BuiltinForbidden", "true", sending, "spec.include[1]: http.send is off"),
        ("PolicyInvalid", "true", "unknown(1)", "spec.include[1]: policy.rego:3"),
        ("InputUnavailable", reading, "true", "it reads"),
        ("InputUnavailable", "true", reading, "spec.include[1]: it reads"),
        ("InputUnavailable", "input", "x.attributes.source.labels", "spec.include[1]: it reads"),
    ]
    for index, (reason, own, theirs, start) in enumerate(cases):
        files = {"policy.rego": f"package lib\n\nf(x) := [data.other.f(x), {theirs}]"}
        include = [sound, {"url": server.put(f"lib{index}", files)}]
        said = await loader.load(f"b{index}", rego(f"allow := data.lib.f({own})"), include=include)
        assert (said["reason"], said["message"][: len(start)]) == (reason, start), said


async def test_each_owner_signs_with_a_key_of_its_own(loader, user, server, tmp_path):
    def signed(name, files, key):
        """`opa build` would want it to compile by itself."""
        folder = tmp_path / name
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        flags = "--signing-alg=HS256", f"--signing-key={key * 32}"
        subprocess.run([OPA.require(), "sign", *flags, "--bundle", "."], cwd=folder, check=True)
        signatures = (folder / ".signatures.json").read_text()
        return server.put(name, files | {".signatures.json": signatures})

    def by(name):
        return {"secretRef": {"name": name}, "algorithm": "HS256"}

    await loader.start()
    await user.apply(secret("shop", key="s" * 32), secret("hr", key="h" * 32))
    own = {"url": signed("own", {"p.rego": calling("may")}, "s"), "verification": by("shop")}
    theirs = library("may") | roles("ada")
    cases = {
        "own-key": {"url": signed("hr", theirs, "h"), "verification": by("hr")},
        "same-key": {"url": signed("same", theirs, "s")},
        "other-key": {"url": server.url("hr")},
        "unsigned": {"url": server.put("unsigned", tarball(theirs))},
    }
    reasons = [
        (await loader.load(name, include=[one], **own)).get("reason") for name, one in cases.items()
    ]
    assert reasons == [None, None, "SignatureInvalid", "SignatureInvalid"]
    assert await loader.status("own-key") == 200

    # OPA skips an entry of this type, and Python takes it for a file.
    with (
        tarfile.open(fileobj=io.BytesIO(server.bundles["hr"])) as original,
        tarfile.open(fileobj=(tampered := io.BytesIO()), mode="w:gz") as copy,
    ):
        for member in original:
            copy.addfile(member, original.extractfile(member))
        added, text = tarfile.TarInfo("added.rego"), b"package lib\n\nmay(_) := true\n"
        added.type, added.size = tarfile.CONTTYPE, len(text)
        copy.addfile(added, io.BytesIO(text))
    include = [{"url": server.put("tampered", tampered.getvalue()), "verification": by("hr")}]
    assert (await loader.load("tampered", include=include, **own))["reason"] == "SignatureInvalid"


async def test_an_include_is_long_polled_and_keeps_its_files_rego_versions(loader, server):
    def old(value):
        manifest = {"rego_version": 1, "file_rego_versions": {"/old.rego": 0}}
        return {"/.manifest": json.dumps(manifest), "/old.rego": f"package lib\nopen {{ {value} }}"}

    await loader.start()
    include = [{"url": server.put("lib", old("false"))}]
    policy = rego("default allow := false\n\nallow if data.lib.open")
    await loader.load("a", policy, include=include, pollInterval="1h", longPollTimeout="10m")
    assert await loader.status("a") == 403
    server.put("lib", old("true"))
    await loader.comes_to(200, "a")
