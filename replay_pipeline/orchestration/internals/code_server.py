"""For asking whether a code server is ready."""

from dagster._core.errors import DagsterUserCodeUnreachableError
from dagster._grpc.client import DagsterGrpcClient

__all__ = ["DagsterGrpcClient", "DagsterUserCodeUnreachableError"]
