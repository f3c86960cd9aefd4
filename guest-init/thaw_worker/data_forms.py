"""The content of tables, figures, lists and dicts as JSON, for callers that ask for it."""

from __future__ import annotations

import math
import warnings
from contextlib import suppress
from typing import Any

from .results import is_instance

TABLE_FORM = "application/vnd.thaw.table+json"
CHART_FORM = "application/vnd.thaw.chart+json"
VALUES_MAX = 1_000_000


class Converter:
    """Turns a value into what JSON can hold, or raises ValueError."""

    def __init__(self, is_strict: bool) -> None:
        self.is_strict = is_strict
        self.room = VALUES_MAX

    def convert(self, value: Any) -> Any:
        self.room -= 1
        if self.room < 0:
            raise ValueError("too many values")
        if value is None or isinstance(value, (str, int)):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if isinstance(value, dict):
            return {self.key(key): self.convert(member) for key, member in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.convert(member) for member in value]
        if is_instance(value, "numpy", "generic") or is_instance(value, "numpy", "ndarray"):
            return self.convert(value.tolist())
        if type(value).__name__ in ("NaTType", "NAType"):
            return None
        if hasattr(value, "isoformat"):
            return value.isoformat()
        if self.is_strict:
            raise ValueError("not data")
        return str(value)

    def key(self, key: Any) -> str:
        return key if isinstance(key, str) else str(key)


def data_forms(value: Any) -> dict[str, Any]:
    """A value that cannot be converted, or is too large, goes without."""
    with suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if type(value) in (list, dict):
            return {"application/json": Converter(is_strict=True).convert(value)}
        if is_instance(value, "pandas", "DataFrame") and value.size < VALUES_MAX:
            columns = {name: column.tolist() for name, column in value.items()}
            return {TABLE_FORM: Converter(is_strict=False).convert(columns)}
        if is_instance(value, "matplotlib.figure", "Figure"):
            from e2b_charts import chart_figure_to_dict

            chart = chart_figure_to_dict(value)
            return {CHART_FORM: Converter(is_strict=False).convert(chart) or None}
    return {}
