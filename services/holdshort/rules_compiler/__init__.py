"""The rules-compiler: resolves Kuma policies into merged outbound rules for each proxy class."""
