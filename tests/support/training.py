"""Training for a test that needs a trained bundle, and not the best that could be learnt."""

from unittest import mock


def briefly(steps=300):
    """A context in which a run takes this many steps, where it would take 2,000 or more."""
    return mock.patch("demur_export.training.networks.loop._STEPS", (steps, steps))
