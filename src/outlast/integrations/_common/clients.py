"""What the integrations know of the providers' clients, without importing them."""

LONG_TIMEOUT = 3600.0
"""How long a reply that is not streamed may take, unless the user has set a timeout."""

_DEFAULT_TIMEOUT = 600


def has_default_timeout(client: object) -> bool:
    """Whether a client still has the timeout that it comes with.

    A long reply takes more time than that, and would be paid for at every attempt.
    """
    return getattr(getattr(client, "timeout", None), "read", None) == _DEFAULT_TIMEOUT


def is_instance(value: object, *class_names: str) -> bool:
    """`isinstance` by name, for classes that are slow to import or may not be installed."""
    return any(cls.__name__ in class_names for cls in type(value).__mro__)
