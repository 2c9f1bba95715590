"""The base of everything that users write in TOML, and its error messages."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from gnnmed.errors import InputError, InputErrors, nearest

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
"""A SHA-256 digest, or a key of the same length."""


@dataclass(frozen=True)
class _Before:
    value: Any

    def __call__(self, value: Any) -> bool:
        return bool(value == self.value)


def added(default: Any, *, before: Any, **constraints: Any) -> Any:
    """A `Field` for a key that an earlier release lacked. `before` does what that release did.

    A resolved study leaves the key out exactly when it has that value. So earlier studies keep
    their meaning and their digests, whatever `default` is or becomes. Never change `before`.
    """
    return Field(default, exclude_if=_Before(before), **constraints)


_MARKS = {"study": {"graph", "target", "privacy"}, "cohort": {"patient", "table", "files"}}


class Options(BaseModel):
    """A frozen table of settings that refuses unknown keys.

    One that gnnmed wrote out, with every default, is read with `resolved` in the context.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True
    )

    @classmethod
    def known_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def added_keys(cls) -> dict[str, Any]:
        """Each with the value that it has in studies from before it was added."""
        return {
            field.alias or name: field.exclude_if.value
            for name, field in cls.model_fields.items()
            if isinstance(field.exclude_if, _Before)
        }

    @model_validator(mode="before")
    @classmethod
    def _know_every_key(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        if not (info.context or {}).get("resolved"):
            refuse_unknown_keys(data, cls.known_keys())
            return data
        if unknown := data.keys() - cls.known_keys():
            raise ValueError(f'"{min(unknown)}" is a key of a newer gnnmed or plug-in. Upgrade.')
        return cls.added_keys() | data


def refuse_unknown_keys(data: dict[str, Any], known: list[str]) -> None:
    faults = [f'Unknown key "{key}". {nearest(key, known)}' for key in data if key not in known]
    if faults:
        valid_once = [fault.partition(" Valid: ")[0] for fault in faults[:-1]] + faults[-1:]
        raise ValueError(" ".join(valid_once))


T = TypeVar("T", bound=BaseModel)


def validate(model: type[T], data: Any, *, file: Path | str, context: Any = None) -> T:
    """Check `data` against `model`, reporting every fault with its key."""
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        raise InputErrors([_explain(fault, file) for fault in error.errors()]) from None


def _explain(fault: Any, file: Path | str) -> InputError:
    place = ".".join(str(part) for part in fault["loc"])
    received = fault["input"]
    match fault["type"]:
        case "value_error":
            rule = str(fault["ctx"]["error"])
        case "missing":
            rule = "This key is required. Add it."
        case "literal_error":
            choices = re.findall(r"'([^']*)'", fault["ctx"]["expected"])
            rule = f'Unknown value "{received}". {nearest(received, choices)}'
        case "model_type" | "dict_type":
            rule = f"This should be a table of keys, such as [{place}], not {received!r}."
        case "too_short" | "too_long":
            rule = f"{fault['msg'].replace(' after validation', '')}."
        case _:
            rule = f"{fault['msg']}, not {received!r}."
    return InputError(rule, file=file, place=place)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{error.strerror}.", file=path, mend="Check the path.") from None
    except UnicodeDecodeError:
        raise InputError("This is not UTF-8 text.", file=path, mend="Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        pasted = re.search("[\u00a0“”‘’]", path.read_text(encoding="utf-8-sig"))
        mend = "Retype any curly quotation marks or no-break spaces as plain ones." * bool(pasted)
        raise InputError(f"This is not valid TOML: {error}.", file=path, mend=mend) from None
    except (ValueError, RecursionError):
        rule = "A number has too many digits, or lists are nested too deeply."
        raise InputError(rule, file=path) from None


def read_settings(path: Path, kind: Literal["study", "cohort"]) -> dict[str, Any]:
    """A study or a cohort file. One is often given for the other, and a table for a cohort."""
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        mend = f"`gnnmed site check {path} --draft cohort.toml` drafts a cohort file from it."
        raise InputError(f"This is a table, not a {kind} file.", file=path, mend=mend)
    content = read_toml(path)
    kinds = [name for name, keys in _MARKS.items() if keys & set(content)]
    if kinds and kind not in kinds:
        rule = f"This is a {kinds[0]} file, where a {kind} file is needed."
        raise InputError(rule, file=path, mend="Check the order of the arguments.")
    return content


def override(data: dict[str, Any], setting: str) -> None:
    """Apply `KEY=VALUE` to parsed TOML."""
    key, equals, text = setting.partition("=")
    if not equals or not key.strip():
        raise InputError(f'"{setting}" is not KEY=VALUE.', mend="Write, say, privacy.epsilon=8.")
    *tables, last = key.strip().split(".")
    for table in tables:
        data = data.setdefault(table, {})
        if not isinstance(data, dict):
            raise InputError(f'"{table}" holds one value, so "{key}" cannot be set.')
    data[last] = toml_value(text)


def toml_value(text: str) -> Any:
    """A value that is not TOML, such as `off`, is text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text.strip()


def parts_of(value: object, cls: type[T]) -> Iterator[T]:
    """Every table of one class in a study or a part of one, however deep it lies."""
    if isinstance(value, cls):
        yield value
    if isinstance(value, BaseModel | dict):
        value = list(dict(value).values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from parts_of(item, cls)
