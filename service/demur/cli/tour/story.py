"""The tour's steps. Only the market is made up: every figure and decision is Demur's own."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from demur.cli.tour import market
from demur.cli.tour.market import SIGNALS, SYMBOLS, TARGET, Market
from demur.cli.tour.stage import JOURNAL, Stage
from demur.errors import DemurError

_ON_JOURNAL = f"--journal {JOURNAL}"
_HISTORY_DAYS = 250
_MOST_DAYS = 500  # of waiting for one thing to happen


class Story:
    """One model's life on a desk that trades ten stocks."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._market = Market()
        self._history = [self._market.next_day() for _ in range(_HISTORY_DAYS)]
        self._last_id = ""
        self._last_answers: list[dict[str, Any]] = []

    def play(self) -> None:
        self._stage.say(
            f"This tour follows one model on a desk that trades {len(SYMBOLS)} stocks. The market "
            "is simulated, with an edge planted in it, and is no trading advice. The server and "
            "the commands are real. Ctrl+C ends the tour, and removes its folder:"
        )
        print(Path.cwd())
        steps = {
            "A silent trial": self._try_in_silence,
            "A certificate from the journal": self._certify,
            "Going live, within limits": self._go_live,
            "A challenger in the shadow": self._challenge,
            "A promotion": self._promote,
            "A stop": self._reverse,
            "Why was this order refused?": self._explain,
            "Is the promise kept again?": self._recover,
            "A reset": self._reset,
        }
        for number, (title, step) in enumerate(steps.items(), start=1):
            step(f"Step {number} of {len(steps)}: {title}")

    def _try_in_silence(self, heading: str) -> None:
        stage = self._stage
        stage.begin(
            heading,
            "A first model forecasts each stock's next return from its momentum. Nobody trusts it "
            "yet, so it answers into the journal alone.",
        )
        market.write_history(self._history, Path("history.csv"))
        self._export("first", reads=["momentum"])
        stage.run("promote models/desk/1 --silent")
        stage.serve()
        self._trade(days=120)
        answer = self._last_answers[0]
        reasons = ", ".join(reason["code"] for reason in answer["reasons"])
        stage.say(f"A caller got `{answer['decision']}`, with the reason `{reasons}`.")
        stage.end(
            "Keep the overview open: it follows the tour. It shows what the model would have done.",
            "overview",
        )

    def _certify(self, heading: str) -> None:
        self._stage.begin(
            heading,
            "The trial's answers and outcomes are in the journal. Demur now either proves a "
            "promise on them, or refuses to write the next version.",
        )
        self._calibrate(version=1)
        self._stage.end(
            "Version 2 holds the promise. Nothing is live until it is promoted.", "overview"
        )

    def _go_live(self, heading: str) -> None:
        stage = self._stage
        stage.begin(
            heading,
            "The certified version goes live. The desk limits each position, and how far the "
            "profit may fall from its peak.",
        )
        stage.run("promote models/desk/2")
        stage.run(f'limit desk --position 0.5 --drawdown 50 --why "The mandate" {_ON_JOURNAL}')
        self._trade(days=30)
        stage.run(f"limit desk {_ON_JOURNAL}")
        stage.end("The overview shows the profit, and the drawdown beside its limit.", "overview")

    def _challenge(self, heading: str) -> None:
        stage = self._stage
        stage.begin(
            heading,
            "A retrained model also reads the news. It is certified on the journal's rows, and "
            "then runs in the shadow, where the same outcomes score both versions.",
        )
        self._export("retrained", reads=SIGNALS)
        self._calibrate(version=3)
        stage.run("promote models/desk/4 --shadow")
        # By the command, since the overview lags behind days that pass this quickly.
        compare = f"compare models/desk {_ON_JOURNAL}"
        self._trade_until(
            "the shadow is shown to be better",
            lambda: json.loads(stage.output_of(f"{compare} --json"))["better"] == "shadow",
        )
        stage.run(compare)
        stage.end("The overview compares the two versions, and names the winner.", "overview")

    def _promote(self, heading: str) -> None:
        self._stage.begin(heading, "The winner goes live. The limits and the profit run on.")
        self._stage.run('promote models/desk/4 --why "It won in the shadow"')
        self._trade(days=20)
        self._stage.end("Version 4 now answers. The audit trail says who did what.", "audit")

    def _reverse(self, heading: str) -> None:
        self._stage.begin(
            heading,
            "Now the market turns, and the signals point the wrong way. The rows look as they "
            "always did, so only the outcomes can tell.",
        )
        self._market.is_reversed = True
        self._trade_until("the breaker stops the model", lambda: self._status()["breaker_tripped"])
        self._stage.run(f"journal status {_ON_JOURNAL}", start="desk/4, live")
        self._stage.end(
            "The overview shows the stop's evidence, and the errors over time.", "overview"
        )

    def _explain(self, heading: str) -> None:
        self._stage.begin(heading, "On the next day, a trader asks about one order.")
        self._trade(days=1)
        decisions = [answer["gate_decision"] for answer in self._last_answers]
        row = decisions.index("trade") if "trade" in decisions else 0
        self._stage.run(f"explain desk {self._last_id} --where symbol={SYMBOLS[row]} {_ON_JOURNAL}")
        self._stage.end(
            f"The page answers the same for any id, such as {self._last_id}.",
            f"answers?model=desk&id={self._last_id}",
        )

    def _recover(self, heading: str) -> None:
        self._stage.begin(
            heading,
            "The market turns back. The model stays stopped, but outcomes go on scoring the "
            "trades that it would have made.",
        )
        self._market.is_reversed = False
        if self._status()["recovery"]:
            self._trade_until("those trades keep the promise", self._is_done_recovering)
        recovery = self._status()["recovery"]
        if recovery is None:
            self._stage.end("The stop was reset meanwhile, so there is none to watch.", "overview")
            return
        for claim in recovery["claims"]:
            self._stage.say(claim["text"])
        self._stage.end("The overview shows that evidence beside the stop.", "overview")

    def _is_done_recovering(self) -> bool:
        """Also true once the reader has reset the stop, which the page lets them do."""
        recovery = self._status()["recovery"]
        return recovery is None or recovery["shows"] == "kept"

    def _reset(self, heading: str) -> None:
        stage = self._stage
        stage.begin(heading, "Only a person can end the stop, and now a reset rests on something.")
        stage.run(f'journal reset desk --why "The signals work again" {_ON_JOURNAL}')
        self._trade(days=10)
        stage.run(f"limit desk {_ON_JOURNAL}")
        stage.end(
            "That is the whole cycle. The manual's guides for a desk and for a ward take your own "
            "data through it.",
            "overview",
            prompt="Press Enter to end the tour.",
        )

    def _export(self, folder: str, reads: Sequence[str]) -> None:
        market.write_members(self._history, reads, Path(folder))
        self._stage.run(
            f"export {folder}/*.onnx --head mean,variance --data history.csv --target {TARGET} "
            "--out models/desk",
            only=("Wrote",),
        )

    def _calibrate(self, version: int) -> None:
        self._stage.run(
            f"calibrate models/desk/{version} {_ON_JOURNAL} --time-column date --edge 0.05 "
            "--max-error 0.45",
            only=("Wrote", "calibration", "promise"),
        )

    def _status(self) -> Any:
        (status,) = self._stage.call("overview?hours=1")["models"]
        return status

    def _trade(self, days: int) -> None:
        print(flush=True)
        self._stage.say("A day passes." if days == 1 else f"{days} days pass.")
        for _ in range(days):
            self._trade_one_day()

    def _trade_until(self, event: str, has_happened: Callable[[], bool]) -> None:
        print(flush=True)
        self._stage.say(f"Days pass until {event}.")
        for days in range(1, _MOST_DAYS + 1):
            self._trade_one_day()
            if has_happened():
                self._stage.say(f"That took {days} days.")
                return
        raise DemurError(f"The tour waited {_MOST_DAYS} simulated days, in vain, until {event}.")

    def _trade_one_day(self) -> None:
        """Asks about each stock at the close, and then reports the returns that followed."""
        day = self._market.next_day()
        self._last_id = f"orders-{day.date}"
        request = {
            "id": self._last_id,
            "instances": day.signals.tolist(),
            "context": [{"symbol": symbol, "date": day.date} for symbol in SYMBOLS],
        }
        self._last_answers = self._stage.call("models/desk/predict", request)["predictions"]
        outcomes = [
            {"id": self._last_id, "row": row, "value": value}
            for row, value in enumerate(day.returns.tolist())
        ]
        self._stage.call("models/desk/outcomes", {"outcomes": outcomes})
