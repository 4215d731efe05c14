"""The last line of a test run that skipped something."""

from bootstrap.packages import PACKAGES


def summary(reasons):
    """One line that says what the skipped tests lacked, given the reason for each."""
    needs = sorted({_need(reason) for reason in reasons}, key=str.lower)
    return f"Skipped {len(reasons)} of the tests: {'; '.join(needs)}."


def _need(reason):
    reason = reason.removeprefix("Skipped: ")
    for package in PACKAGES.values():
        if package.title in reason and "not installed" in reason:
            return f"no {package.title} ({package.advice})"
    if reason.startswith("gVisor cannot start"):
        return "gVisor cannot start (make servers, and allow user namespaces)"
    if reason.startswith("The sandbox cannot start"):
        return "bubblewrap cannot start (allow user namespaces)"
    return reason.splitlines()[0].rstrip(".")
