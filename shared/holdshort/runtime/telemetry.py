"""OpenTelemetry traces and metrics. A trace crosses services in the `traceparent` header."""

import asyncio
import atexit
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from opentelemetry import metrics, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from holdshort.contracts.keys import Instance

Trace = str | None  # a W3C traceparent

TRACE_HEADER = "traceparent"

meter = metrics.get_meter("holdshort")

_FLUSH_SECONDS = 0.5
_TRACEPARENT = re.compile(r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_current: ContextVar[Trace] = ContextVar("trace", default=None)
_propagator = TraceContextTextMapPropagator()
_tracer: trace.Tracer | None = None


def current_trace() -> Trace:
    return _current.get()


def trace_headers() -> dict[str, str]:
    return {TRACE_HEADER: parent} if (parent := _current.get()) else {}


@contextmanager
def continuing(parent: Trace) -> Iterator[None]:
    """Makes what is queued, written and logged inside part of that trace."""
    token = _current.set(parent if parent and _TRACEPARENT.fullmatch(parent) else None)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def span(name: str, parent: Trace, resource: object, **details: str) -> Iterator[None]:
    """Like `continuing`, and records the work as a span when traces are exported."""
    if _tracer is None:
        with continuing(parent):
            yield
        return
    context = _propagator.extract({TRACE_HEADER: parent or ""})
    attributes = {f"holdshort.{k}": str(v) for k, v in {"resource": resource, **details}.items()}
    with _tracer.start_as_current_span(name, context, attributes=attributes):
        carrier: dict[str, str] = {}
        _propagator.inject(carrier)
        with continuing(carrier.get(TRACE_HEADER, parent)):
            yield


def gauge(name: str, description: str, label: str, read: Callable[[], dict[str, float]]) -> None:
    """A metric that is read when it is scraped: one value for each value of the label."""

    def observe(_: metrics.CallbackOptions) -> list[metrics.Observation]:
        return [metrics.Observation(value, {label: key}) for key, value in read().items()]

    meter.create_observable_gauge(name, [observe], description=description)


def start(instance: Instance) -> None:
    """Imports the SDK only here, so that the commands do not pay for it."""
    from opentelemetry.exporter.prometheus import PrometheusMetricReader
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.resources import Resource

    identity = {"service.instance.id": instance.name, "service.namespace": "holdshort"}
    if "OTEL_SERVICE_NAME" not in os.environ:
        identity["service.name"] = instance.component
    resource = Resource.create(identity)
    metrics.set_meter_provider(MeterProvider([PrometheusMetricReader()], resource))
    meter.create_observable_gauge(
        "holdshort.tasks",
        [lambda _: [metrics.Observation(len(asyncio.all_tasks()))]],
        description="Tasks of the event loop",
    )
    meter.create_observable_gauge(
        "holdshort.memory.blocks",
        [lambda _: [metrics.Observation(sys.getallocatedblocks())]],
        description="Blocks that Python has allocated, which show a leak before the memory does",
    )

    if _exports_traces():
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        global _tracer
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        _tracer = provider.get_tracer("holdshort")
        _flush_at_exit(provider.shutdown)


def _exports_traces() -> bool:
    endpoints = (os.environ.get(f"OTEL_EXPORTER_OTLP{part}_ENDPOINT") for part in ("", "_TRACES"))
    return any(endpoints) and os.environ.get("OTEL_TRACES_EXPORTER") != "none"


def _flush_at_exit(flush: Callable[[], object]) -> None:
    """The SDK's own way would hold up the exit for as long as it retries an absent collector."""
    exiting = threading.Event()
    # Started now, as no thread can be started while the interpreter exits.
    thread = threading.Thread(target=lambda: exiting.wait() and flush(), daemon=True)
    thread.start()
    atexit.register(thread.join, _FLUSH_SECONDS)
    atexit.register(exiting.set)  # the last registered runs first
