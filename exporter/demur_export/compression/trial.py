"""Tries students on rows that none has learnt from: how they decide, and how long they take."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from demur.bundle.manifest import STUDENT_FILE, Manifest
from demur.bundle.store import Bundle
from demur.calibration import windows
from demur.core.batch import Batch
from demur.core.records import Student, Window
from demur.core.replies import REVIEW
from demur.engine.choices import EngineOptions, Provider
from demur.engine.session import agree
from demur.pipeline.agreement import BothAnswers, Comparison
from demur.pipeline.ensemble import open_student
from demur.pipeline.predictor import Predictor

_TIMED_ROWS, _TIMED_SECONDS = 256, 0.5
_TIMINGS = 3
_SHORTEST_TIMING_S = 0.02
_LONE_ROWS = 16
_ROUNDING = 1e-4  # of a value's size, by which its neighbours may move a row's
_FURTHEST = 0.25  # standard deviations from the members' mean, which adds 3% to the error


class UnfitStudentError(Exception):
    """Says why a student can't be served. It completes "A small network: ..."."""


@dataclass(frozen=True)
class TriedStudent:
    """A student that has passed, in a bundle whose gate its window was fitted to."""

    predictor: Predictor
    files: dict[str, bytes]
    settings: Student
    window: Window

    @property
    def speed_up(self) -> float:
        return self.settings.speed_up(self.window)


@dataclass(frozen=True)
class Trial:
    """Some rows that are kept aside, and the members under the gate that judges students."""

    members: Predictor
    files: dict[str, bytes]
    options: EngineOptions  # on which the members run
    rows: Batch

    def with_student(self, graph: bytes, settings: Student) -> Predictor:
        bundle = Bundle(self.members.manifest.changed(student=settings), self.files_with(graph))
        sample = self.members.input.sample_tensors(self._timed_rows.take(slice(_LONE_ROWS)))
        return Predictor(bundle, self.members.engine, open_student(bundle, sample, self.options))

    def files_with(self, graph: bytes) -> dict[str, bytes]:
        return {**self.files, STUDENT_FILE: graph}

    def cost_of(self, run: Callable[[Batch], object]) -> float:
        """Times some work on the rows, against the members."""
        return self._ratio(run, self.members.outputs)

    def tried(self, graph: bytes, settings: Student) -> TriedStudent:
        """Fits a student's window, or raises UnfitStudentError."""
        predictor = self.with_student(graph, settings)
        self._require_no_neighbours(predictor)
        window = self.window_of(predictor)
        if window.distance > _FURTHEST:
            raise UnfitStudentError(
                f"its means lie {window.distance:.2f} standard deviations from the members', and "
                f"{_FURTHEST:g} is allowed"
            )
        cost = self.cost_of(predictor.student_outputs)
        settings = settings.model_copy(update={"cost": cost, "windows": (window,)})
        files = self.files_with(graph)
        routed = self.under(predictor.manifest.changed(student=settings), predictor, files)
        return TriedStudent(routed, files, settings, window)

    def under(self, manifest: Manifest, engines: Predictor, files: dict[str, bytes]) -> Predictor:
        """Returns a predictor for a manifest, with the engines that are open already."""
        return Predictor(Bundle(manifest, files), engines.engine, engines.student)

    def window_of(self, predictor: Predictor) -> Window:
        """Fits a window to the gate of a predictor that has a student."""
        assert predictor.manifest.student
        spoilt = replace(self._spoilt, of_student=predictor.student_outputs(self._spoilt.batch))
        return windows.fit_window(
            self._compared(predictor),
            spoilt.compared(predictor),
            predictor.manifest.student.agreement,
        )

    def whole_speed_up(self, student: TriedStudent) -> float:
        """Times whole answers, since choosing who answers a row takes time too."""
        return 1 / self._ratio(student.predictor.answer, self.members.answer)

    @cached_property
    def share_for_members(self) -> float:
        """The share of the rows that go to a person, which no student could take over."""
        decisions = self.members.judge(self.rows, self._usual.of_members).gate_result.decisions
        return float(np.mean(decisions == REVIEW))

    def _compared(self, predictor: Predictor) -> Comparison:
        of_student = predictor.student_outputs(self.rows)
        return replace(self._usual, of_student=of_student).compared(predictor)

    @cached_property
    def _usual(self) -> BothAnswers:
        outputs = self.members.outputs(self.rows)
        return BothAnswers(self.rows, of_members=outputs, of_student=outputs)

    @cached_property
    def _spoilt(self) -> BothAnswers:
        batch = windows.spoilt_rows(self.members, self.rows)
        outputs = self.members.outputs(batch)
        return BothAnswers(batch, of_members=outputs, of_student=outputs)

    def _require_no_neighbours(self, predictor: Predictor) -> None:
        """Runs a few rows each alone, and then among spoilt ones."""
        few, wild = (batch.take(slice(_LONE_ROWS)) for batch in (self.rows, self._spoilt.batch))
        mixed = predictor.input.join([wild, Batch(few.columns, few.row_count)])
        together = predictor.student_outputs(mixed)[:, wild.row_count :]
        alone = [predictor.student_outputs(few.take([row])) for row in range(few.row_count)]
        if not agree(together, np.concatenate(alone, axis=1), _ROUNDING):
            raise UnfitStudentError("a row's answer depends on the other rows in its batch")

    @cached_property
    def _timed_rows(self) -> Batch:
        affordable = int(_TIMED_SECONDS / self.members.engine.row_seconds)
        return self.rows.take(slice(min(_TIMED_ROWS, max(affordable, _LONE_ROWS))))

    def _ratio(self, work: Callable[[Batch], object], other: Callable[[Batch], object]) -> float:
        """Divides the least of a few timings of each, which take turns."""
        # Other programs hardly change the CPU time, but a GPU's time is no part of it.
        on_cpu = self.members.engine.provider is Provider.CPU
        clock = time.process_time if on_cpu else time.perf_counter

        def seconds(run: Callable[[Batch], object]) -> float:
            start, runs = clock(), 0
            while (taken := clock() - start) < _SHORTEST_TIMING_S:
                run(self._timed_rows)
                runs += 1
            return taken / runs

        own, others = np.min([(seconds(work), seconds(other)) for _ in range(_TIMINGS)], axis=0)
        return float(own / others)
