"""``perfev doctor``."""

import dataclasses
import json
from collections.abc import Sequence

from perfev.diagnostics.checks import BASE
from perfev.diagnostics.doctor import doctor
from perfev.frontends.options import Parser


def main(arguments: Sequence[str]) -> int:
    parser = Parser("perfev doctor", "Show what this machine and this user can measure. It changes nothing.")
    parser.add_argument("-j", "--json", action="store_true", help="a JSON list")
    options = parser.parse_args(arguments)
    found = doctor()
    print(json.dumps(list(map(dataclasses.asdict, found.values())), indent=1) if options.json else found)
    return 0 if found[BASE].ok else 1
