"""Every task that the pictures need, in one app."""

from tests.server.console.asking import asks, audit, settle, ship, wires  # noqa: F401
from tests.server.console.desk import count  # noqa: F401
from tests.server.console.office import report, ticket  # noqa: F401
from tests.server.console.troubles import invoices  # noqa: F401
