"""The rules-compiler's settings."""

from holdshort.runtime.settings import HttpAddress, ServiceSettings, loopback


class Settings(ServiceSettings, frozen=True, kw_only=True):
    http: HttpAddress = loopback(7074)
