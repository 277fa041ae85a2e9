import asyncio
import json

import pytest
import yaml

from holdshort.cli.common.files import admit_all
from holdshort.cli.common.rego import RegoCheck
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.kinds.bundle import PolicyBundleSpec
from holdshort.loader.api import compile_rego
from holdshort.runtime.errors import StartupError
from tests.support.bundles import ALLOW, BundleServer, rego, tarball
from tests.support.documents import bundle

V0 = rego("allow { true }")
CALLING = rego("allow := data.lib.may(input)")


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(root=None, **spec):
        """The errors, and the warnings."""
        (tmp_path / "b.yaml").write_text(yaml.safe_dump(bundle("b", **spec)))
        reading = admit_all(["b.yaml"], AdmissionConfig(), examine=(compiler := RegoCheck(root)))
        return list(map(str, reading.mistakes)), list(map(str, compiler.skipped))

    return check


def test_an_error_has_the_documents_line_and_the_regos(check):
    (error,), _ = check(files={"a.rego": ALLOW, "dir/b.rego": rego("deny if unknown(1)")})
    assert error.startswith("b.yaml:")
    assert error.endswith(": spec.files.dir/b.rego: line 3: undefined function unknown")


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"files": {"p.rego": V0}}, "set spec.regoVersion to 0"),
        ({"files": {"p q.rego": rego("x := [")}}, "spec.files.p q.rego: line 4: unexpected eof"),
        ({"files": {"p.rego": CALLING}}, "undefined function data.lib.may"),
        ({"files": {"p.rego": ALLOW, "data.json": "{"}}, "data.json"),
        ({"files": {"data.json": "{}"}}, "holds no Rego"),
    ],
)
def test_what_would_not_activate_is_an_error(check, spec, complaint):
    assert complaint in check(**spec)[0][0]


@pytest.mark.parametrize(
    "spec",
    [
        {"files": {"p.rego": V0}, "regoVersion": 0},
        {"files": {"p.rego": V0, ".manifest": json.dumps({"rego_version": 0})}},
        {"files": {"p.rego": CALLING}, "include": [{"url": "https://bundles.test/lib"}]},
        {"files": {"p.rego": rego('allow := http.send({"url": "a", "method": "GET"}).body')}},
        {"url": "https://bundles.test/a"},
    ],
)
def test_what_a_loader_may_take_passes(check, spec):
    assert check(**spec) == ([], [])


def test_local_rego_is_found_under_the_root(check, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/p.rego").write_text(V0)
    (tmp_path / "good.tar.gz").write_bytes(tarball(ALLOW))
    assert "spec.path: p.rego:3: " in check(tmp_path, path="folder")[0][0]
    assert check(tmp_path, path="good.tar.gz") == ([], [])
    assert "cannot read absent" in check(tmp_path, path="absent")[0][0]
    errors, (warning,) = check(path="folder")
    assert (errors, "--bundle-root" in warning) == ([], True)


async def test_compiling_fetches_no_schema(check):
    async with BundleServer() as server:
        schema = json.dumps({"$ref": server.put("schema", b"{}")})
        annotated = f"# METADATA\n# schemas:\n# - input: {schema}\nallow if input.a"
        await asyncio.to_thread(check, files={"p.rego": rego(annotated)})
    assert not server.requests


def test_without_opa_it_says_so(check, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HOLDSHORT_TOOLS_DIR", str(tmp_path))
    errors, (warning,) = check(files={"p.rego": V0})
    assert (errors, "NotCompiled: its Rego was not compiled, as PATH has no opa" in warning) == (
        [],
        True,
    )


def test_an_opa_that_gives_no_capabilities_is_named(tmp_path):
    (opa := tmp_path / "opa").write_text("#!/bin/sh\nexit 1\n")
    opa.chmod(0o755)
    with pytest.raises(StartupError, match="for its capabilities"):
        compile_rego(PolicyBundleSpec(files={"p.rego": ALLOW}), opa, None)
