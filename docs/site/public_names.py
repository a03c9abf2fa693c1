"""Shows griffe the names that `fedsiege` imports only on first use."""

from typing import Any

import griffe

import fedsiege


class PublicNames(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for name, home in fedsiege._HOMES.items():
            pkg.set_member(name, griffe.Alias(name, f"fedsiege.{home}.{name}"))
