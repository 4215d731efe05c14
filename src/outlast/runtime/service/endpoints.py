"""A worker's health and metrics routes. Importing them loads the Prometheus client."""

from outlast.runtime.telemetry.endpoints import Endpoints, Reply

__all__ = ["Endpoints", "Reply"]
