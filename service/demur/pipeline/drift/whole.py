"""A version's whole test for drift: its signals, its inputs, and the sites behind a move."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from demur.arrays import Bools, Floats, Ints
from demur.bundle.manifest import USUAL_INPUTS_FILE, Manifest
from demur.core.context import Contexts
from demur.core.maths.wealth import FALSE_ALARM_CHANCE
from demur.core.records import Fit
from demur.core.subgroups import FEWEST_IN_A_SUBGROUP
from demur.errors import listed, quoted
from demur.inputs.kind import InputKind
from demur.pipeline.drift.inputs import InputBets, InputMove, InputTest
from demur.pipeline.drift.signals import SIGNALS_SHARE, Drift, Move, signal_names
from demur.pipeline.drift.sites import SiteTally
from demur.pipeline.drift.usual_inputs import UsualInputs, tested_columns, tested_part
from demur.pipeline.predictor import Predictor

_CONDITIONS_AT_ONCE = 2**16  # over all rows, which takes about as long as the signals' test
# These bound what is stored in a version's row of the journal, which every answer locks.
_MOST_INPUTS_NAMED = 20
_MOST_TALLIED = 3  # moves of signals, and as many of inputs


class LiveRows(NamedTuple):
    """Some answered rows."""

    signals: Floats  # (rows, the gate's columns)
    flat: Floats | None  # unless the inputs aren't tested
    contexts: Contexts

    def take(self, rows: Ints) -> "LiveRows":
        return LiveRows(
            signals=self.signals[rows],
            flat=None if self.flat is None else self.flat[rows],
            contexts=[self.contexts[row] for row in rows.tolist()] if self.contexts else (),
        )


class DriftTests:
    """Tests live rows against `fits`, of which there is one for each subgroup by its number."""

    def __init__(
        self, predictor: Predictor, fits: Sequence[Fit], usual: UsualInputs | None
    ) -> None:
        self.input = tested_part(predictor.input)
        self.tests_inputs = usual is not None
        self._names = signal_names(predictor.gate.columns, predictor.manifest.targets)
        self._by = predictor.manifest.by
        self._fits = fits
        self._usual = usual
        self._input_tests: dict[int, InputTest] = {}

    @property
    def rows_at_once(self) -> int:
        """How many rows' inputs are tested in a few milliseconds."""
        return _CONDITIONS_AT_ONCE // self._usual.cuts.shape[1] + 1 if self._usual else 0

    def observe(
        self,
        number: int,
        drift: Drift,
        stored_bets: bytes | None,
        live: LiveRows,
        share_tested: float = 1.0,
    ) -> bytes | None:
        """Adds a subgroup's rows to its `drift`, and returns the bets on its inputs after them.

        The inputs of only a random share of the rows are tested, which leaves the test valid.
        """
        fit, rows_before = self._fits[number], drift.rows
        signals = dict(zip(self._names, live.signals.T, strict=True))
        drift.observe(fit, signals, len(self._fits))
        for move in drift.moved[:_MOST_TALLIED]:
            met, usual_share = move.condition(fit, signals)
            self._tally(move, live.contexts, met, usual_share, fit.row_weight)
        if self._usual is None:
            return None

        test = self._input_test(self._usual, number)
        bets = InputBets.read(stored_bets, test.conditions)
        # A request's rows may have come sorted.
        order = np.random.default_rng(int(bets.seen)).permutation(len(live.signals))
        tested = order[: int(np.ceil(share_tested * len(order)))]
        rows_so_far = rows_before + np.arange(1, len(tested) + 1) * len(order) // len(tested)
        for start in range(0, len(tested), self.rows_at_once):
            part = slice(start, start + self.rows_at_once)
            some = live.take(tested[part])
            assert some.flat is not None
            met = test.observe(bets, drift.inputs, some.flat, rows_so_far[part])
            del drift.inputs[_MOST_INPUTS_NAMED:]
            for moved in drift.inputs[:_MOST_TALLIED]:
                weight = float(test.conditions.weights[moved.condition])
                met_it = met[:, moved.condition]
                self._tally(moved, some.contexts, met_it, moved.usual_share, weight)
        return bets.encoded()

    def _input_test(self, usual: UsualInputs, number: int) -> InputTest:
        if number not in self._input_tests:
            doubt = FALSE_ALARM_CHANCE * (1 - SIGNALS_SHARE) / len(self._fits)
            self._input_tests[number] = InputTest(self.input, usual.of(number), doubt)
        return self._input_tests[number]

    def _tally(
        self, move: Move | InputMove, contexts: Contexts, met: Bools, share: float, weight: float
    ) -> None:
        if contexts:
            move.sites = move.sites or SiteTally(usual_share=share, weight=weight)
            move.sites.add(contexts, met, self._by)


def findings(manifest: Manifest, kind: InputKind, tests: Mapping[int, Drift]) -> dict[str, Any]:
    """Sums up what a version's tests show. They are given by the number of their subgroup."""
    moved, too_small = [], []
    for number, test in tests.items():
        subgroup = manifest.subgroups[number - 1] if number else None
        moved += moves_of(test, subgroup.name if subgroup else None)
        is_quiet = test.rows > 0 and not test.is_shown
        if subgroup and subgroup.independent_rows < FEWEST_IN_A_SUBGROUP and is_quiet:
            too_small.append(subgroup.name)
    caveat = advice = None
    if too_small:
        caveat = (
            f"The test can miss even a large shift in {listed(too_small)}, for lack of "
            "calibration rows."
        )
    lacks_inputs = manifest.fits and USUAL_INPUTS_FILE not in manifest.sha256
    if moved and lacks_inputs and tested_columns(manifest, kind):
        advice = (
            "An earlier release calibrated this version, so an input is named only if it moved "
            "far. Calibrate it again to have each input tested in full."
        )
    return {"shown": bool(moved), "moved": moved, "caveat": caveat, "advice": advice}


def moves_of(drift: Drift, subgroup: str | None) -> list[dict[str, Any]]:
    """Returns the moves as a status shows them."""
    return [_described(move, subgroup) for move in drift.all_moves]


def _described(move: Move | InputMove, subgroup: str | None) -> dict[str, Any]:
    sites = [{key: name} for key, name in move.sites.culprits()] if move.sites else []
    where = "" if subgroup is None else f" in {quoted(subgroup)}"
    shown = f"is {move.direction}{where}, shown after {move.after_rows:,} rows"
    if isinstance(move, InputMove):
        names = {"signal": None, "input": move.input}
        text = f"the input {quoted(move.input)} {shown} ({move.how_far()})"
    else:
        names = {"signal": move.signal, "input": None}
        text = f"{move.signal} {shown}"
    if sites:
        places = [f"the {key} {quoted(name)}" for site in sites for key, name in site.items()]
        text += f", and that comes from {' and '.join(places)}"
    facts = {"direction": move.direction, "after_rows": move.after_rows, "subgroup": subgroup}
    return {**names, **facts, "sites": sites, "text": text}
