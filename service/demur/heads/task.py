"""INTERIM: the names that the renderers still import from here. Delete it with them."""

from demur.heads.estimate import Estimate, RowEstimate, average
from demur.heads.fields import Field, Values, in_order, joined
from demur.rules.rule import Hold
from demur.rules.task import Task

__all__ = ["Estimate", "Field", "Hold", "RowEstimate", "Task", "Values"]
__all__ += ["average", "in_order", "joined"]
