"""The paths of the service."""

from __future__ import annotations

from typing import Any

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from kinference.serve import inference, metrics, translation
from kinference.serve.catalog import Served
from kinference.serve.completions import chat_completions, completions
from kinference.serve.embeddings import embeddings
from kinference.serve.exchange import Endpoint, Exchange, Service
from kinference.serve.refusal import Refusal

# Newer versions would hand paths and queries to OpenTelemetry, and look for it in every request.
_NO_TELEMETRY: Any = dict.fromkeys(["tracing", "metrics", "logs", "auto_configure"], False)


class _App(FastAPI):
    """Each `Endpoint` answers its own errors, so no request passes through the middleware for them."""

    def build_middleware_stack(self) -> ASGIApp:
        app: ASGIApp = self.router
        for kind, arguments, options in self.user_middleware:
            app = kind(app, *arguments, **options)
        return app


def create_app(service: Service, allowed_origins: tuple[str, ...]) -> FastAPI:
    """Handlers read their own bodies, since FastAPI would read one of any size, for any time."""
    app = _App(openapi_url=None, redirect_slashes=False, telemetry=_NO_TELEMETRY)

    def route(method: str, paths: list[str], handler: Any, **options: bool) -> None:
        endpoint: Any = Endpoint(service, handler.__name__, handler, **options)
        for path in paths:
            app.router.add_route(path, endpoint, method.split() or None)

    def of_model(end: str) -> list[str]:
        return [f"/v2/models/{{name:path}}/versions/{{version}}{end}", f"/v2/models/{{name:path}}{end}"]

    route("POST", of_model("/infer"), inference.infer)
    route("POST", ["/translate"], translation.translate, key_in_body=True)
    route("POST", ["/v1/embeddings"], embeddings)
    route("POST", ["/v1/completions"], completions)
    route("POST", ["/v1/chat/completions"], chat_completions)
    route("GET", ["/health", "/v2/health/live"], live, probe=True)
    route("GET", ["/ready", "/v2/health/ready"], ready, probe=True)
    route("GET", ["/metrics"], prometheus)
    route("GET POST", ["/languages"], translation.languages, key_in_body=True)
    route("GET", ["/v1/models"], models)
    route("GET", ["/v1/models/{name:path}"], model)
    route("GET", ["/v2"], inference.server_metadata)
    route("GET", of_model("/ready"), inference.model_ready)
    route("GET", of_model(""), inference.model_metadata)
    route("", ["/{path:path}"], unknown)  # with any method
    if allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Inference-Header-Content-Length", "Retry-After"],
        )
    return app


async def live(exchange: Exchange) -> None:
    await exchange.answer({"live": True})


async def ready(exchange: Exchange) -> None:
    exchange.service.check_ready()
    await exchange.answer({"live": True, "ready": True})


async def prometheus(exchange: Exchange) -> None:
    await exchange.send(exchange.service.metrics.text(), metrics.CONTENT_TYPE)


async def models(exchange: Exchange) -> None:
    await exchange.answer({"object": "list", "data": list(map(_card, exchange.service.catalog.models.values()))})


async def model(exchange: Exchange) -> None:
    await exchange.answer(_card(exchange.service.catalog.find(exchange.path_parameters["name"])))


async def unknown(exchange: Exchange) -> None:
    advice = "POST to /v1/completions, /v1/chat/completions, /v1/embeddings, /translate or /v2/models/NAME/infer"
    raise Refusal(f"no endpoint has this path and method; GET /v1/models, or {advice}", "path", 404)


def _card(served: Served) -> dict[str, Any]:
    about = {"id": served.name, "object": "model", "created": served.created, "owned_by": "kinference"}
    return {**about, "tasks": list(served.lanes)}
