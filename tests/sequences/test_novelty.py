"""What is held as novel, and what the reason then names."""

import numpy as np
import pytest

import demur
from demur.core.ragged import StackedSteps
from demur.errors import CalibrationError
from demur.inputs.usual_steps import fit_usual_steps
from support import stays
from support.stays import LONGEST, usual_stay


def blamed(model, rows):
    """For each row, what its novelty blames, or None if it isn't held for that."""
    return [
        next((reason.feature for reason in prediction.reasons if reason.code == "novelty"), None)
        for prediction in model.predict(rows).predictions
    ]


def with_value(step, channel, value):
    stay = usual_stay()
    stay[step, channel] = value
    return stay


def in_other_unit(some_stays):
    return [stay * [1, 1, 88.4] for stay in some_stays if not np.isnan(stay[:, 2]).all()]


def test_one_strange_value_is_named_by_its_channel_and_step(model):
    rows = {
        None: usual_stay(),
        "temp at step 3": with_value(3, 1, 98.6),
        "creatinine at step 0": with_value(0, 2, 88),
        "pulse at step 5": with_value(5, 0, 0),
        "pulse at step 1": with_value(1, 0, 9),
        "creatinine at step 4": with_value(4, 2, -1),
        "creatinine at step 2": with_value(2, 2, 3),  # which is only far from its neighbours
        "temp": usual_stay() / [1, 10, 1],
    }
    assert blamed(model, list(rows.values())) == list(rows)


def test_a_stay_longer_than_any_in_training_is_answered_whole_and_held(model):
    rows = [usual_stay(LONGEST), usual_stay(LONGEST + 1), usual_stay(1000)]
    rows[-1][:500, 0] += 3
    assert blamed(model, rows) == [None, *["length (too many steps)"] * 2]
    assert model.predict(rows).predictions[-1].mean["died"] == pytest.approx(
        stays.chances(rows)[-1], abs=1e-4
    )


def test_a_frozen_feed_is_held(model):
    frozen = usual_stay(12)
    frozen[4:] = frozen[3]
    assert blamed(model, [usual_stay(12), frozen]) == [None, "repeated steps"]


def test_after_calibration_slips_are_held_and_few_clean_stays(copied):
    held_out, fresh = stays.stays(500, seed=2), stays.stays(500, seed=3)
    data = {"x": held_out, "y": stays.outcomes(held_out)}
    model = demur.load(demur.calibrate(copied, data, target="y"))
    assert np.mean([name is not None for name in blamed(model, fresh)]) < 0.04
    assert all("creatinine" in str(name) for name in blamed(model, in_other_unit(fresh)))


def test_a_calibration_in_another_unit_is_refused(copied):
    slipped = in_other_unit(stays.stays(300, seed=2))
    with pytest.raises(CalibrationError, match="'creatinine' lies over 20 standard deviations"):
        demur.calibrate(copied, {"x": slipped, "y": stays.outcomes(slipped)}, target="y")


def test_failed_readings_in_the_training_rows_hide_no_slip():
    training = stays.stays(1000, seed=0)
    for stay, reading in zip(training[:40], [0, -17.8, 3.6, 0.1] * 10, strict=False):
        stay[0, 1] = reading
    usual, left_out = fit_usual_steps(StackedSteps.of(training))
    slips = StackedSteps.of([with_value(2, 1, 98.6), with_value(2, 2, 40)])
    assert usual.novelties(slips).min() > np.quantile(left_out, 0.995)


def test_a_feeds_code_for_a_gap_is_held_though_another_channel_has_failed_readings():
    training = stays.stays(1000, seed=0)
    for stay, reading in zip(training[:40], [0, -17.8] * 20, strict=False):
        if np.count_nonzero(stay[:, 1] > 0) > 1:
            stay[0, 1] = reading
    usual, _ = fit_usual_steps(StackedSteps.of(training))
    failed = StackedSteps.of([with_value(0, 1, 0), with_value(0, 1, -17.8)])
    coded = [with_value(2, 0, -1), with_value(2, 2, 0), with_value(slice(None), 1, -1)]
    assert usual.novelties(StackedSteps.of(coded)).min() > usual.novelties(failed).max() + 0.5


def test_channels_that_are_signed_constant_or_never_measured():
    random = np.random.default_rng(0)

    def book(length):
        returns, side = random.standard_t(4, length) / 1e3, random.integers(2, size=length)
        return np.column_stack([returns, side, np.zeros(length), np.full(length, np.nan)])

    usual, left_out = fit_usual_steps(StackedSteps.of(map(book, random.integers(5, 30, 500))))
    strange = [book(10) for _ in range(4)]
    for channel, value in enumerate([-0.5, 2, 1, 1]):
        strange[channel][7, channel] = value
    steps = StackedSteps.of(strange)
    assert usual.novelties(steps).min() > np.quantile(left_out, 0.99)
    assert [found.channel for found in usual.strangest(steps)] == [0, 1, 2, 3]
    assert {found.step for found in usual.strangest(steps)} == {7}
