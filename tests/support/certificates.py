"""A throw-away certificate authority."""

import shutil
import subprocess

import pytest


class Authority:
    def __init__(self, folder):
        if not shutil.which("openssl"):
            pytest.skip("openssl is not on PATH")
        self._folder = folder
        self.certificate, self.key = self._make("ca", "-addext", "keyUsage=keyCertSign")

    def issue(self, name):
        """The paths of a certificate for 127.0.0.1, and of its key."""
        return self._make(
            name,
            *("-CA", self.certificate, "-CAkey", self.key),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:false"),
        )

    def public_key(self):
        return subprocess.check_output(["openssl", "pkey", "-pubout", "-in", self.key], text=True)

    def _make(self, name, *flags):
        certificate, key = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        request = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            f"/CN={name}",
        ]
        subprocess.run(
            [*request, "-out", certificate, "-keyout", key, *flags], check=True, capture_output=True
        )
        return certificate, key
