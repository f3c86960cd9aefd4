"""Sends what a cell shows, in each of the forms that Jupyter knows."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from .link import DISPLAY, FORM_SIZE_MAX, TAG_ITEM, TAG_MIME, Link, encode
from .streams import flush_streams

RICH_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}
BINARY_FORMS = ("image/png", "image/jpeg", "application/pdf")


def is_instance(value: object, module: str, name: str) -> bool:
    """Imports nothing, since no such value can exist before its module has been loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def figure_png(figure: Any) -> bytes:
    import io

    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close(figure)
    return image.getvalue()


def ask(value: object, method: str) -> Any:
    """A broken method only costs its own form."""
    if not hasattr(type(value), method):
        return None
    with suppress(Exception):
        answer = getattr(value, method)()
        return answer[0] if isinstance(answer, tuple) else answer
    return None


def form_bytes(mime: str, form: Any) -> bytes:
    if isinstance(form, (bytes, bytearray)):
        return bytes(form)
    if isinstance(form, str) and mime in BINARY_FORMS:
        import base64

        return base64.b64decode(form)
    if isinstance(form, str):
        return encode(form)
    import json

    return encode(json.dumps(form, default=str))


def own_forms(value: object) -> dict[str, Any]:
    forms: dict[str, Any] = {"text/plain": repr(value)}
    forms.update((mime, ask(value, method)) for mime, method in RICH_METHODS.items())
    bundle = ask(value, "_repr_mimebundle_")
    if isinstance(bundle, dict):
        forms.update(bundle)
    return forms


class Results:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.items = 0
        self.wants_data_forms = False

    def added_forms(self, value: object) -> dict[str, Any]:
        """Those that a value does not offer by itself."""
        forms: dict[str, Any] = {}
        if is_instance(value, "matplotlib.figure", "Figure"):
            forms["image/png"] = figure_png(value)
        if self.wants_data_forms:
            from .data_forms import data_forms

            forms.update(data_forms(value))
        return forms

    def publish(self, kind: int, forms: dict[str, Any]) -> None:
        self.items += 1
        item = self.items
        encoded = {mime: form_bytes(mime, form) for mime, form in forms.items() if form is not None}
        flush_streams()
        for mime, form in encoded.items():
            if len(form) > FORM_SIZE_MAX:
                print(f"thaw: a result's {mime} is left out: it is over 64 MiB", file=sys.stderr)
            else:
                self.link.send(kind, {TAG_MIME: str(mime), TAG_ITEM: item}, form)

    def show(self, kind: int, value: Any) -> None:
        if hasattr(type(value), "_ipython_display_") and "IPython" in sys.modules:
            with suppress(Exception):  # and then it is shown as any other value is
                type(value)._ipython_display_(value)
                return
        self.publish(kind, {**own_forms(value), **self.added_forms(value)})

    def display(self, *values: object, **options: Any) -> Any:
        """Shows each value in all the forms that it has. The options are IPython's."""
        if options:
            return __import__("IPython.display").display.display(*values, **options)
        for value in values:
            self.show(DISPLAY, value)
        return None

    def show_figures(self, *_: object, **__: object) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if not pyplot:
            return
        try:
            self.display(*(pyplot.figure(number) for number in pyplot.get_fignums()))
        finally:
            pyplot.close("all")

    def drop_figures(self) -> None:
        with suppress(Exception):
            sys.modules["matplotlib.pyplot"].close("all")
