"""Every safeguard: each module here lists those of one topic."""

import importlib
import pkgutil

SAFEGUARDS = [
    safeguard
    for module in pkgutil.iter_modules(__path__)
    for safeguard in importlib.import_module(f".{module.name}", __name__).SAFEGUARDS
]
