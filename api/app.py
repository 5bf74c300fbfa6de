"""The complete FastAPI application."""

from fastapi import FastAPI

from api import dashboard, job_routes, kernel_routes, monitoring, service_routes
from api.base_app import create_base_app
from api.schemas import Health
from api.sessions import Sessions
from tuner.service import Service


def create_app(service: Service, sessions: Sessions) -> FastAPI:
    routers = job_routes.router, kernel_routes.router, service_routes.router
    app = create_base_app(service, sessions, routers)
    app.include_router(monitoring.router)

    @app.get("/healthz", tags=["service"], name="health")
    async def get_health() -> Health:
        """Whether the service is up. Needs no token."""
        return Health()

    dashboard.install_dashboard(app)
    return app
