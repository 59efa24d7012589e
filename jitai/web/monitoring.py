"""Liveness, readiness and Prometheus metrics endpoints."""

import hmac
import time
from typing import Annotated

from fastapi import APIRouter, FastAPI, Header, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from pydantic import BaseModel
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jitai.operations.monitoring.health import list_health_problems
from jitai.operations.monitoring.metrics import InstallationMetrics
from jitai.web.dependencies import ContextDependency, read_in_reserved_thread

router = APIRouter(tags=["monitoring"])


class HealthResponse(BaseModel, title="Health"):
    """`status` is `ok`, or `degraded` if `problems` is not empty."""

    status: str
    sender: str
    problems: list[str]


def install_monitoring(app: FastAPI, metrics_token: str | None) -> None:
    """Add the monitoring routes and the request latency histogram to `app`."""
    app.state.metrics_token, app.state.metrics = metrics_token, CollectorRegistry()
    app.state.metrics.register(InstallationMetrics(app.state.context))
    description, labels = "Requests that this process has answered.", ("route", "status")
    histogram = Histogram("jitai_request_seconds", description, labels, registry=app.state.metrics)
    app.add_middleware(_measure_latency, histogram)
    app.include_router(router)


def _measure_latency(app: ASGIApp, histogram: Histogram) -> ASGIApp:
    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        start_time, status = time.perf_counter(), 500

        async def record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await app(scope, receive, record_status)
        finally:
            # The label is the route's name, because a path may hold a participant's token.
            route = getattr(scope.get("route"), "name", None) or "other"
            histogram.labels(route, status).observe(time.perf_counter() - start_time)

    return handle_request


@router.get("/healthz", name="health")
async def get_liveness(request: Request, context: ContextDependency) -> HealthResponse:
    """Respond with 200 while this process can reach the database, and so can accept answers."""
    health_problems = await read_in_reserved_thread(
        context, lambda session: list_health_problems(session, context.clock())
    )
    sender = "twilio" if request.app.state.twilio else "on-screen phone"
    return HealthResponse(
        status="degraded" if health_problems else "ok", sender=sender, problems=health_problems
    )


@router.get("/readyz", name="readiness", responses={503: {"model": HealthResponse}})
async def get_readiness(
    request: Request, response: Response, context: ContextDependency
) -> HealthResponse:
    """Respond with 503 if the service has a health problem.

    That is the case if no worker is alive, an alert cannot be sent, Twilio is unavailable, or work
    has stalled.
    """
    liveness = await get_liveness(request, context)
    response.status_code = 503 if liveness.problems else 200
    return liveness


@router.get("/metrics", name="metrics", include_in_schema=False)
def get_metrics(request: Request, authorization: Annotated[str, Header()] = "") -> Response:
    """Return the Prometheus metrics. The request must carry the metrics token."""
    token = request.app.state.metrics_token
    if not token or not hmac.compare_digest(authorization.encode(), f"Bearer {token}".encode()):
        detail = "Set JITAI_METRICS_TOKEN, and send it as a bearer token."
        return PlainTextResponse(detail, 401, {"WWW-Authenticate": "Bearer"})
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)
