"""Django's decorator and migration operation.  As an installed app, it adds a command."""

from ._operations import Install
from ._views import idempotent

__all__ = ["Install", "idempotent"]
