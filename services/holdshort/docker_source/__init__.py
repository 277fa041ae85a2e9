"""The docker-source: publishes labelled containers as Services, endpoints and routes."""
