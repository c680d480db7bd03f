"""``perfev doctor``."""

import dataclasses
import json
from collections.abc import Sequence

from perfev.diagnostics.checks import BASE
from perfev.diagnostics.doctor import doctor
from perfev.frontends.parsing import Parser


def main(arguments: Sequence[str]) -> int:
    parser = Parser("perfev doctor", "Show what this machine and this user can measure. It changes nothing.")
    parser.add_argument("-j", "--json", action="store_true", help="a JSON list")
    options = parser.parse(arguments)
    found = doctor()
    if options.json:
        print(json.dumps([dataclasses.asdict(check) for check in found.values()], indent=1))
    else:
        print(found)
    return 0 if found[BASE].ok else 1
