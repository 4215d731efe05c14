"""Pictures of every page: python -m tests.server.console.screenshots DIRECTORY"""

import sys
import tempfile
from pathlib import Path

from tests.server.console.driving import chromium, diverge, grant, killed_in, link, start
from tests.server.process import Served, route

APP = Path(__file__).with_name("showroom.py")
PAGES = {
    "runs": "",
    "inbox": "inbox",
    "run": "runs/order-A17?at=5",
    "conversation": "runs/order-A17?at=10&tab=Conversation",
    "rewound": "runs/order-B02?tab=State",
    "files": "runs/order-B02?at=9&tab=Files",
    "children": "runs/audit-december",
    "rewind": "runs/order-A17?at=3",
    "failure": "runs/invoices-may%2F2",
    "form": "runs/parcel-902",
    "schedules": "schedules",
    "limits": "limits",
}
WHOLE = ("inbox", "children", "failure", "form")
UNFOLDED = {"files": ("shop", "cart.py"), "failure": ("Traceback",)}
SCREENS = {"light": (1360, 1000), "dark": (1360, 1000), "phone": (390, 844)}


def settle(server, order, usd=1):
    goal, id = "Put a wrong charge right", f"order-{order}"
    start(server, "settle", id, {"order": order}, goal=goal, budget={"usd": usd})
    return id


def set_the_scene(server):
    with killed_in(server, "edit"):
        crashed = settle(server, "A17")
    grant(server.start(), crashed)
    grant(server, rewound := settle(server, "B02"))
    server.wait_for(rewound, "done")
    server.http.post(route(rewound, "rewind"), json={"checkpoint": 5, "note": "Check the tax too"})
    with killed_in(server, "refund"):
        grant(server, settle(server, "C44"))
    settle(server.start(), "D09", usd=0.2)
    start(server, "audit", "audit-december", {"orders": ["E31"]})
    start(server, "count", "nightly-sync", {"calls": 1200})
    start(server, "invoices", "invoices-may")
    start(server, "asks", "parcel-902", {"kinds": ["parcel"]})
    for number in range(3):
        start(server, "ticket", f"ticket-{number}", {"customer": "north"})
    server.http.post("/v1/schedules/leap day/trigger").raise_for_status()
    diverge(server, "parcel-881")


def pose(page, name):
    if name == "rewind":
        page.get_by_role("button", name="Rewind…").click()
    for summary in UNFOLDED.get(name, ()):
        page.locator("summary", has_text=summary).first.click()
    page.wait_for_timeout(2000)  # The page polls, so the network is never idle.


def main(directory):
    with tempfile.TemporaryDirectory() as home, chromium() as browser:
        server = Served(home, APP)
        server.environment["PYTHONPATH"] = str(Path(__file__).parents[3])
        with server:
            set_the_scene(server)
            for screen, (width, height) in SCREENS.items():
                scheme = "dark" if screen == "dark" else "light"
                size = {"width": width, "height": height}
                for name, place in PAGES.items():
                    with browser.new_page(viewport=size, color_scheme=scheme) as page:
                        page.goto(link(server, place))
                        pose(page, name)
                        path = directory / f"{screen}-{name}.png"
                        page.screenshot(path=path, full_page=name in WHOLE)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
