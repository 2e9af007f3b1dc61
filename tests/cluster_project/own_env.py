import importlib

from worlds.inner import rules


class InFile(rules.Paying):
    def __init__(self, late_import=None):
        super().__init__()
        if late_import and rules.ON_WORKER:
            importlib.import_module(late_import)
