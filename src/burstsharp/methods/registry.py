"""The methods by their `--method` name. Adding one takes its own module and one entry here.

A method's module is imported on first use, so that `--help` can list the names without loading the solver.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from burstsharp.methods.method import Method

METHODS = {
    "learned": "burstsharp.methods.learned:LEARNED",
    "thorough": "burstsharp.methods.learned:THOROUGH",
    "draft": "burstsharp.methods.draft:DRAFT",
    "joint": "burstsharp.methods.joint:JOINT",
    "marginal": "burstsharp.methods.marginal:MARGINAL",
    "joint+marginal": "burstsharp.methods.marginal:JOINT_MARGINAL",
    "map": "burstsharp.methods.fixed_registration:MAP",
    "ml": "burstsharp.methods.fixed_registration:MAXIMUM_LIKELIHOOD",
    "average": "burstsharp.methods.fixed_registration:AVERAGE",
    "m3cam": "burstsharp.methods.m3cam:M3CAM",
    "drizzle": "burstsharp.methods.drizzle:DRIZZLE",
}
"""The `module:attribute` of each method's record."""


def load_method(name: str) -> Method:
    """Import and return the record of the method called `name`, which must be a key of `METHODS`."""
    method: Method = resolve_name(METHODS[name])
    return method
