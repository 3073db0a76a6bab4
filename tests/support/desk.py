"""A reviewer at the page, on a network that a test can slow or break."""

import uuid

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

MARKUP = '<img src=x onerror=alert(1)>"</script>'
CONFIRM = "Control+Enter"
NEXT = "Alt+j"
PREVIOUS = "Alt+k"
_COLOUR_RULES = ["color-contrast", "link-in-text-block"]
_FIND_VIOLATIONS = "async options => (await axe.run(options)).violations"
expect.set_options(timeout=30_000)


def case_of(server, model, id, row=0):
    return server.http.get(f"/v1/models/{model}/reviews", params={"id": id, "row": row}).json()


def expect_text(page, place, *texts):
    for text in texts:
        expect(page.locator(place)).to_contain_text(text)


def shorten_patience(page):
    """The page then gives a call up after two seconds of silence, in place of ten."""
    page.evaluate("""() => {
        const wait = setTimeout;
        window.setTimeout = (action, delay) => wait(action, Math.min(delay, 2000));
    }""")


def assert_usable(page):
    """In light and dark, axe-core finds nothing serious, and nothing is wider than the screen."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(Axe().axe_script)
    # The schemes differ only in their colours, so the other rules are run once.
    for scheme, rules in (("dark", {"runOnly": _COLOUR_RULES}), ("light", {})):
        page.emulate_media(color_scheme=scheme)
        options = {"resultTypes": ["violations"], **rules}
        violations = page.evaluate(_FIND_VIOLATIONS, options)
        serious = [
            violation for violation in violations if violation["impact"] in ("serious", "critical")
        ]
        faults = [(fault["id"], [node["html"] for node in fault["nodes"]]) for fault in serious]
        assert faults == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


class Desk:
    """The page on a queue of benign cases. It can hold back the page's calls, as a slow server."""

    def __init__(self, page, server, model, cases, id=None, context=None):
        self.page = page
        self.server = server
        self.model = model
        self.id = id or uuid.uuid4().hex
        self.slow = False
        self._held = []
        self._cases = cases
        for case in server.http.get("/v1/reviews").json()["reviews"]:
            verdict = {"id": case["id"], "row": case["row"], "verdict": "reject"}
            server.http.post(f"/v1/models/{case['model']}/reviews", json=verdict).raise_for_status()
        server.predict(model, [[-1, 0, 0]] * cases, id=self.id, context=context).raise_for_status()
        page.route(
            "**/v1/**", lambda call: self._held.append(call) if self.slow else call.fallback()
        )
        page.goto(f"{server.url}/ui")
        self.sees(0)

    def refresh(self):
        """As when the tab comes back, which spares the wait for the timer."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def click(self, name):
        self.page.get_by_role("button", name=name).click()

    def reads(self, place, text):
        expect_text(self.page, place, text)

    def colleague(self, row, verdict, **more):
        body = {"id": self.id, "row": row, "verdict": verdict, **more}
        return self.server.http.post(f"/v1/models/{self.model}/reviews", json=body)

    def sees(self, row):
        expect(
            self.page.get_by_role("heading", name=f"{self.id}, row {row}", exact=True)
        ).to_be_visible()

    def types(self, text, *keys):
        self.page.keyboard.type(text)
        for key in keys:
            self.page.keyboard.press(key)

    def presses(self, *keys):
        self.types("", *keys)

    def chooses(self, verdict, note="", *keys):
        self.presses(f"Alt+{verdict[0]}")
        self.types(note, *keys)

    def take_call(self, method=None):
        """The first that is held back. It is then the test's to answer."""
        while True:
            for call in self._held:
                if method in (None, call.request.method):
                    self._held.remove(call)
                    return call
            self.page.wait_for_timeout(5)

    def answer_one_call(self, fail=False, lose=False, method=None):
        """A call that fails never arrives, and one that is lost gets no reply."""
        call = self.take_call(method)
        if lose:
            call.fetch()
        call.abort() if fail or lose else call.fallback()

    @property
    def waiting(self):
        """The method of each call that is held back."""
        return [call.request.method for call in self._held]

    def catch_up(self):
        self.slow = False
        while self._held:
            self.answer_one_call()

    def recorded(self):
        cases = [case_of(self.server, self.model, self.id, row) for row in range(self._cases)]
        return {
            case["row"]: (case["verdict"], case["value"], case["note"])
            for case in cases
            if case["verdict"]
        }
