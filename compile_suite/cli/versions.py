"""What is installed, without importing it."""

from __future__ import annotations

from importlib import metadata


def version_of(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "not installed"
