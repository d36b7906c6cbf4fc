"""Binding of data to a model's arguments.

Every array-like becomes a `Column`: concrete, read-only, 64 bits wide, with NaN for blanks and codes for labels.
"""

import datetime
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.errors import ModelError

Coding = Mapping[str, tuple]

_COPY_LIMIT = 100_000  # Smaller arrays are copied, so that later edits by the user cannot reach a fit.
_NUMBER = re.compile(r"[-+−<>~$€£\s]*[.,]?\d[\d.,\s]*(e[-+]?\d+)?\s*%?", re.IGNORECASE)
_PLACEHOLDERS = {"na", "n/a", "#n/a", "n.a.", "nan", "null", "none", "missing", "-", "--", "?", "."}
_BLANK_TYPES = {"NoneType", "NAType", "NaTType", "MaskedConstant"}  # By name, so as not to import pandas.
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_INSPECTIONS: set[np.ufunc] = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_INSPECTIONS |= {np.isnan, np.isinf, np.isfinite, np.minimum, np.maximum, np.fmin, np.fmax}
_NEW_VALUES = {np.empty_like, np.zeros_like, np.ones_like, np.full_like}


class NoLabelsError(ModelError, AttributeError):
    """`.categories` of plain numbers. It is an AttributeError too, so that `hasattr` works."""


def _in_place(name: str) -> Any:
    """An augmented assignment that, on read-only data, rebinds the variable as JAX does."""

    def operator(self: np.ndarray, other: Any) -> Any:
        mutable = self.flags.writeable and not isinstance(other, jax.Array)
        return getattr(np.ndarray, name)(self, other) if mutable else NotImplemented

    return operator


class Column(np.ndarray):
    """A NumPy array that a latent variable may index, and that remembers what its codes stand for.

    `labels` survives slicing and reordering but not arithmetic. `source` names the argument, until anything
    is derived from it. A matrix made from a DataFrame has `columns`.
    """

    labels: tuple | None = None
    source: str | None = None
    columns: tuple
    _misread: str | None = None  # The argument's name, if its labels look like numbers.

    def __array_finalize__(self, parent: Any) -> None:
        if isinstance(parent, Column) and parent.labels is not None:
            self.labels, self._misread = parent.labels, parent._misread

    @property
    def categories(self) -> tuple:
        """The label of each code."""
        if self.labels is None:
            raise NoLabelsError(
                f"{self._subject} holds plain numbers, so it has no categories. To treat its values as labels, "
                'convert the column with .astype("category") or pass it as text.'
            )
        return self.labels

    @property
    def _subject(self) -> str:
        return "This array" if self.source is None else repr(self.source)

    def __getitem__(self, index: Any) -> Any:
        if any(isinstance(part, jax.Array) for part in (index if isinstance(index, tuple) else (index,))):
            return jnp.asarray(np.asarray(self))[index]
        result = super().__getitem__(index)
        if hasattr(self, "columns") and not isinstance(index, tuple) and np.ndim(result) == 2:
            result.columns = self.columns  # type: ignore[attr-defined]
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:  # type: ignore[override]
        for value in inputs:
            if numeric_text(value) and ufunc not in _INSPECTIONS:
                raise ModelError(
                    f"{value._misread!r} is text that looks like numbers, so it arrived as group codes, and "
                    "arithmetic on those is meaningless. Convert it first, as with pd.to_numeric(column, "
                    'errors="coerce"); if you do mean the codes, use np.asarray(column).'
                )
        result = getattr(ufunc, method)(*map(_plain, inputs), **{key: _plain(x) for key, x in options.items()})
        return options["out"][0] if len(options.get("out", ())) == 1 else _indexable(result)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func is np.isin and len(args) > 1 and args[0] is self:
            args = (self, self._codes_of(args[1]), *args[2:])
        result = super().__array_function__(func, types, args, kwargs)
        return _indexable(_plain(result) if func in _NEW_VALUES else result)

    def __eq__(self, other: Any) -> Any:
        return super().__eq__(self._codes_of(other))

    def __ne__(self, other: Any) -> Any:
        return super().__ne__(self._codes_of(other))

    def _codes_of(self, other: Any) -> Any:
        """What to compare with: labels in this column's codes, and anything else as it is."""
        if self.labels is not None and isinstance(other, Column) and other.labels is not None:
            self._require_complete()
            other._require_complete()
            return _encode(np.asarray(other), other.labels, "", self.labels)
        if isinstance(other, np.ndarray) and other.dtype.kind in "OU":
            other = other.tolist()
        if isinstance(other, list | tuple) and other and all(isinstance(label, str) for label in other):
            return [self._codes_of(label) for label in other]
        if not isinstance(other, str) or self.dtype.kind not in "biuf":
            return other
        if other not in self.categories:
            raise ModelError(f"{self._subject} has no label {other!r}. Use one of {_listing(self.categories)}.")
        self._require_complete()
        return self.categories.index(other)

    def _require_complete(self) -> None:
        if hint := blank_hint({self.source or "the column": self}):
            raise ModelError(f"A blank label cannot be compared with another. {hint}")

    def argsort(self, *args: Any, **kwargs: Any) -> Any:
        """Positions, which carry no labels."""
        return _indexable(np.asarray(self).argsort(*args, **kwargs))

    __iadd__, __isub__, __imul__ = _in_place("__iadd__"), _in_place("__isub__"), _in_place("__imul__")
    __itruediv__, __ipow__ = _in_place("__itruediv__"), _in_place("__ipow__")


def _plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_plain, value))
    return np.asarray(value) if isinstance(value, Column) else value


def _indexable(result: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(_indexable, result))
    return result.view(Column) if type(result) is np.ndarray else result


def bind(model: Callable[..., Any], data: Any, coding: Coding | None = None) -> dict[str, Any]:
    """Keyword arguments for `model`, from a mapping or a DataFrame.

    Labels listed in `coding` keep their codes, and new labels follow them.
    """
    parameters = inspect.signature(model).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    if positional := [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY and p.default is p.empty]:
        raise ModelError(f"Data are matched by name, but {_listing(positional)} is positional-only. Remove the '/'.")

    if data is None or isinstance(data, Mapping):
        values = dict(data or {})
        available = list(values)
        if unknown := [key for key in values if key not in named and not (takes_any and isinstance(key, str))]:
            raise ModelError(
                f"The data hold {_listing(unknown)}, which the model does not take; its arguments are: "
                f"{_listing(named)}. Rename or remove the key, or add the argument."
            )
    elif frame := _frame(data):
        available, column = frame
        wanted = [key for key in available if key in named or (takes_any and isinstance(key, str))]
        values = {key: column(key) for key in wanted}
    else:
        raise ModelError(
            f"The data must be a mapping or a DataFrame, not {type(data).__name__}. "
            f"Pass a dict keyed by the model's arguments: {_listing(named)}."
        )

    if missing := [key for key, p in named.items() if p.default is p.empty and key not in values]:
        raise ModelError(
            f"The model needs {_listing(missing)}, which the data lack; they hold: {_listing(available)}. "
            "Add it to the data, or give the argument a default."
        )
    return {key: _convert(value, key, coding or {}) for key, value in values.items()}


def as_array(value: Any, name: str) -> Any:
    """One array-like or scalar as a `Column`. A tracer, or a `Column` that is 64 bits wide, is returned as it is."""
    if isinstance(value, Column) and value.dtype in (np.float64, np.int64, np.bool_):
        return value
    if isinstance(value, tuple):
        value = list(value)
    elif value is None or np.isscalar(value):
        value = np.asarray(value)
    result = _convert(value, name, {})
    if not isinstance(result, Column | jax.core.Tracer):
        raise ModelError(
            f"The value of {name!r} ({type(value).__name__}) is not a rectangular array of numbers or labels. "
            "Pass one; if its rows differ in length, pad them with NaN, or flatten them and add a group index."
        )
    return result


def coding_of(arguments: Mapping[str, Any]) -> dict[str, tuple]:
    """The labels of each labelled argument, for `bind` to reuse."""
    return {name: column.labels for name, column in _leaves(arguments) if column.labels is not None}


def numeric_text(column: Any) -> bool:
    """Whether these are the codes of text that looks like numbers, and so easily mistaken for those numbers."""
    return isinstance(column, Column) and column._misread is not None


def blank_hint(arguments: Mapping[str, Any]) -> str:
    """A sentence on which arguments hold blanks, and the repair; empty if none does."""
    found = []
    for name, column in _leaves(arguments):
        if column.dtype.kind == "f" and len(rows := np.isnan(np.atleast_1d(_plain(column))).nonzero()[0]):
            found.append(f"{name!r} has {len(rows)} blank{'s' * (len(rows) > 1)} (first in row {rows[0]})")
    repair = "; a blank belongs to no group, so drop those rows or fill them in, with a label of their own if need be."
    return " and ".join(found) + repair if found else ""


def _listing(names: Iterable[Any], limit: int = 20) -> str:
    names = list(names)
    return (", ".join(map(repr, names[:limit])) or "none") + ", ..." * (len(names) > limit)


def _leaves(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Column]]:
    """Every column, under the name that `_convert` gave it."""
    for name, value in arguments.items():
        if isinstance(value, Column):
            yield name, value
        elif isinstance(value, dict | list | tuple):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from _leaves({f"{name}[{key}]": item for key, item in items})


def _convert(value: Any, name: str, coding: Coding) -> Any:
    """Array-likes as columns, containers leaf by leaf, and anything else unchanged."""
    if isinstance(value, np.floating | np.integer) and not isinstance(value, _TIMES):
        return _numbers(np.asarray(value), name)[()]
    if value is None or np.isscalar(value) or isinstance(value, jax.core.Tracer) or callable(value):
        return value
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value
    if isinstance(value, Mapping):
        return {key: _convert(item, f"{name}[{key}]", coding) for key, item in value.items()}
    if type(value) is tuple and value and all(isinstance(item, str) for item in value):
        return value
    if isinstance(value, list) or type(value) in (tuple, range):
        return _from_sequence(value, name, coding)
    if not isinstance(value, np.ndarray | jax.Array):
        if frame := _frame(value):
            return _from_frame(*frame, name)
        value = _from_series(value, name)
        if not isinstance(value, np.ndarray):
            return value
    column = _from_array(value, name, coding.get(name))
    return _convert(value.tolist(), name, coding) if column is None else column


def _from_sequence(items: Sequence[Any], name: str, coding: Coding) -> Any:
    types = set(map(type, items))
    try:
        if any(issubclass(kind, str) or kind.__name__ in _BLANK_TYPES for kind in types):
            array = np.array(items, dtype=object)
        elif np.ma.MaskedArray in types:
            array = np.ma.stack(items)
        else:
            # No items count as integers, which serve as indices as well as numbers.
            array = np.asarray(items, dtype=None if items else np.int64)
        if array.dtype.kind == "U":  # NumPy has turned any NaN among nested text into "nan".
            array = np.array(items, dtype=object)
    except jax.errors.TracerArrayConversionError:
        parts = [_convert(item, f"{name}[{i}]", coding) for i, item in enumerate(items)]
        return jnp.asarray(parts) if len({np.shape(part) for part in parts}) == 1 else parts
    except (TypeError, ValueError):  # Ragged, or not numbers.
        array = None
    if array is not None and (column := _from_array(array, name, coding.get(name))) is not None:
        return column
    return type(items)(_convert(item, f"{name}[{i}]", coding) for i, item in enumerate(items))  # type: ignore[call-arg]


def _frame(value: Any) -> tuple[list[Any], Callable[[Any], Any]] | None:
    """A DataFrame's column names and a function that fetches one column; None for anything else."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame):  # Narwhals would refuse duplicates among the spare columns.
        names = list(value.columns)

        def column(key: Any) -> Any:
            if names.count(key) > 1:
                raise ModelError(f"The DataFrame has {names.count(key)} columns named {key!r}. Rename or drop one.")
            return value.iloc[:, names.index(key)]

        return names, column
    if not hasattr(type(value), "columns"):
        return None
    import narwhals as nw

    frame = nw.from_native(value, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    return (frame.columns, lambda key: frame.get_column(key).to_native()) if isinstance(frame, nw.DataFrame) else None


def _from_frame(names: list[Any], fetch: Callable[[Any], Any], name: str) -> Column:
    columns = [as_array(fetch(key), f"{name}[{key}]") for key in names]
    if not columns:
        raise ModelError(f"The DataFrame {name!r} has no columns. Select at least one.")
    if text := [key for key, column in zip(names, columns) if column.labels or column.ndim != 1]:
        raise ModelError(
            f"The DataFrame {name!r} becomes a matrix of numbers, but {_listing(text)} is not numeric. "
            "Convert it to numbers or indicator columns, or pass it as an argument of its own."
        )
    matrix = _column(np.stack([np.asarray(column) for column in columns], axis=1), name)
    matrix.columns = tuple(names)
    return matrix


def _from_series(value: Any, name: str) -> Any:
    """A Series or the like as an array, using its library's own fast coding of text; anything else unchanged."""
    if not hasattr(value, "__array__"):
        return value
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        if isinstance(value.dtype, pandas.CategoricalDtype | pandas.StringDtype):
            coded = pandas.Categorical(value)
            return _encode(coded.codes, coded.categories.tolist(), name)
        return value.to_numpy()
    import narwhals as nw

    series = nw.from_native(value, allow_series=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return np.asarray(value)
    if series.dtype not in (nw.String, nw.Categorical, nw.Enum):
        return series.to_numpy()
    text = series.cast(nw.String).fill_null("")
    levels = series.dtype.categories if isinstance(series.dtype, nw.Enum) else sorted(text.unique().to_list())
    levels = list(dict.fromkeys([*levels, ""]))
    return _encode(text.replace_strict(levels, range(len(levels)), return_dtype=nw.Int64).to_numpy(), levels, name)


def _from_array(value: Any, name: str, known: tuple | None) -> Column | None:
    """An array of numbers or labels as a column; None if it holds other objects."""
    array = np.asarray(value)
    if isinstance(value, Column) and value.labels is not None:
        return _encode(array, value.labels, name, known or ())
    if array.dtype.kind in "mM":
        raise _time_error(name)
    if array.dtype.names:
        raise ModelError(f"{name!r} is a structured array. Pass each of its fields as an argument of its own.")
    if array.dtype.kind in "OSUT":
        array = array.astype(str) if array.dtype.kind == "S" else array
        array = np.where(np.ma.getmask(value), None, array.astype(object, copy=False))  # type: ignore[call-overload]
        types = set(map(type, array.flat))
        blanks = {kind for kind in types if kind.__name__ in _BLANK_TYPES}
        if any(issubclass(kind, _TIMES) or kind.__name__ == "Period" for kind in types - blanks):
            raise _time_error(name)
        if not all(issubclass(kind, str | Real | Decimal | np.bool_) for kind in types - blanks):
            return None
        if not types or any(issubclass(kind, str) for kind in types):
            return _from_text(array, name, known)
        array = _from_objects(array, types, blanks)
    elif np.ma.is_masked(value):
        array = np.where(value.mask, np.nan, _numbers(array, name))
    array = _numbers(array, name)
    if known is not None:
        return _recode_numbers(array, name, known)
    column = _column(array.copy() if array.size <= _COPY_LIMIT else array, name)
    if isinstance(value, Column) and hasattr(value, "columns"):
        column.columns = value.columns
    return column


def _time_error(name: str) -> ModelError:
    return ModelError(
        f"{name!r} holds dates or durations, which have no natural unit. Convert them to numbers, "
        "such as days since the start: (t - t.min()) / datetime.timedelta(days=1)."
    )


def _numbers(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype == np.uint64 and array.max(initial=0) > np.iinfo(np.int64).max:
        raise ModelError(
            f"{name!r} holds integers beyond 2**63. Convert them to floats, or to text if they are labels."
        )
    wide = {"b": np.bool_, "i": np.int64, "u": np.int64, "c": np.complex128}.get(array.dtype.kind, np.float64)
    return array.astype(wide, copy=False)


def _from_objects(array: np.ndarray, types: set[type], blanks: set[type]) -> np.ndarray:
    """Python numbers in the narrowest of bool, int64 and float64 that holds them."""
    if blanks:
        blank = np.fromiter(map(blanks.__contains__, map(type, array.flat)), bool, array.size)
        array = np.where(blank.reshape(array.shape), np.nan, array)
    elif types <= {bool, np.bool_}:
        return array.astype(bool)
    elif all(issubclass(kind, Integral) for kind in types) and -(2**63) <= array.min() <= array.max() < 2**63:
        return array.astype(np.int64)
    return array.astype(np.float64)


def _from_text(array: np.ndarray, name: str, known: tuple | None) -> Column:
    items = array.ravel().tolist()
    text = {item: "" if _is_blank(item) else str(item) for item in set(items)}
    position = {label: i for i, label in enumerate(sorted(set(text.values())))}
    code = {item: position[label] for item, label in text.items()}
    codes = np.fromiter(map(code.__getitem__, items), np.int64, len(items))
    return _encode(codes.reshape(array.shape), list(position), name, known or ())


def _recode_numbers(array: np.ndarray, name: str, known: tuple) -> Column:
    """Numbers for an argument that had labels: they are labels if those were numbers, and otherwise codes."""
    levels, codes = np.unique(array, return_inverse=True)
    if known and all(isinstance(label, Real) for label in known):
        return _encode(codes, levels.tolist(), name, known)
    present = levels[~np.isnan(levels)]
    ambiguous = len(present) and any(_NUMBER.fullmatch(str(label)) for label in known)
    if ambiguous or not np.isin(present, np.arange(len(known))).all():
        raise ModelError(f"{name!r} holds numbers, but was fitted with the labels {_listing(known)}. Pass labels.")
    return _encode(array, known, name)


def _is_blank(label: Any) -> bool:
    if isinstance(label, str):
        return not label.strip()
    return type(label).__name__ in _BLANK_TYPES or label != label


def _encode(codes: np.ndarray, levels: Sequence[Any], name: str, known: tuple = ()) -> Column:
    """A labelled column from positions in `levels`, where -1, NaN and blank levels all stand for a blank."""
    labels = tuple(dict.fromkeys([*known, *(level for level in levels if not _is_blank(level))]))
    position = {label: i for i, label in enumerate(labels)}
    table = np.array([*(position.get(level, -1) for level in levels), -1], dtype=np.int64)
    codes = np.asarray(table[np.nan_to_num(codes, nan=-1).astype(np.intp)])
    present = codes[codes >= 0]
    column = _column(codes if present.size == codes.size else np.where(codes < 0, np.nan, codes), name)
    column.labels = labels
    column._misread = name if _looks_numeric(present, labels) else None
    return column


def _looks_numeric(codes: np.ndarray, labels: tuple) -> bool:
    """Whether three quarters of the entries, placeholders aside, are numbers as text; judged on 1,000 rows."""
    rows = np.linspace(0, len(codes) - 1, min(len(codes), 1000)).round().astype(int)
    numbers = total = 0
    for code, count in zip(*np.unique(codes[rows], return_counts=True)):
        if isinstance(label := labels[code], str) and label.strip().lower() not in _PLACEHOLDERS:
            total += int(count)
            numbers += int(count) * bool(_NUMBER.fullmatch(label))
    return bool(numbers and numbers >= 0.75 * total)


def _column(array: np.ndarray, name: str) -> Column:
    """A fresh view, because JAX remembers the precision in which it first saw each array object."""
    column = array.view(Column)
    column.flags.writeable = False
    column.source = name
    return column
