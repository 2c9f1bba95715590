"""CSV in which users' text stays text when a spreadsheet opens it."""

import pandas as pd


def _inert(value: object) -> object:
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def csv_text(frame: pd.DataFrame) -> str:
    texts = frame.select_dtypes(exclude=["number", "bool"])
    inert = frame.assign(**{name: texts[name].map(_inert) for name in texts})
    return inert.rename(columns=_inert).to_csv(index=False, lineterminator="\n")
