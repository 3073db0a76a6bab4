"""Imports the class or function that builds a member's network, and calls it."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from types import ModuleType

from torch import nn

from demur.errors import ExportError, cause, quoted

# The user's file is imported into this package, so its own name can't collide with anything.
_PACKAGE = "_demur_model"


@dataclass(frozen=True)
class ModelCode:
    """A class or function of the user's, with the Python module that defines it."""

    name: str
    module: ModuleType
    factory: Callable[..., object]

    def build(self, label: str, arguments: Mapping[str, object]) -> nn.Module:
        try:
            built = self.factory(**arguments)
        except Exception as error:
            raise ExportError(
                f"Building {self.name} for {label} failed: {cause(error).rstrip('.')}. "
                "Pass its arguments as a JSON object with `model_args=`."
            ) from error
        if not isinstance(built, nn.Module):
            raise ExportError(
                f"{self.name} gave {type(built).__name__} for {label}. "
                "`model=` must name a torch.nn.Module class, or a function that returns a module."
            )
        return built


@contextlib.contextmanager
def imported(spec: str | None, option: str = "`model=`") -> Iterator[ModelCode | None]:
    """Imports FILE.py:CLASS or package.module:CLASS, with its siblings importable meanwhile."""
    if spec is None:
        yield None
        return
    source, _, name = spec.rpartition(":")
    if not source or not name:
        raise ExportError(f"{option} is {quoted(spec)}. Write it as FILE.py:CLASS.")
    file = Path(source).expanduser().absolute() if source.endswith(".py") else None
    if file and not file.is_file():
        raise ExportError(f"{option} names {source}, and there is no such file.")
    shown = f"{option}: {Path(source).name}"
    with _importable(file.parent if file else None):
        module = _import(f"{_PACKAGE}.{file.stem}" if file else source, shown)
        yield ModelCode(name=name, module=module, factory=_factory(module, name, shown))


@contextlib.contextmanager
def _importable(folder: Path | None) -> Iterator[None]:
    """Puts a folder on the import path, and afterwards forgets what was imported from it."""
    search_path = sys.path[:]
    before = set(sys.modules)
    sys.path.insert(0, str(Path.cwd()))
    if folder:
        sys.path.insert(0, str(folder))
        sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
        sys.modules[_PACKAGE].__path__ = [str(folder)]
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path[:] = search_path
        # The next member's folder may hold other files of the same names.
        for name in set(sys.modules) - before:
            top = name.partition(".")[0]
            if folder and (top == _PACKAGE or (top not in before and _holds(folder, top))):
                del sys.modules[name]


def _holds(folder: Path, module: str) -> bool:
    return (folder / f"{module}.py").is_file() or (folder / module / "__init__.py").is_file()


def _import(name: str, shown: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except SystemExit as error:
        raise ExportError(
            f"{shown} exits when it is imported. "
            'Move its script under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        raise ExportError(
            f"{shown} raised {type(error).__name__} when imported: "
            f"{cause(error).rstrip('.')}. Name a FILE.py:CLASS that imports in this environment."
        ) from error


def _factory(module: ModuleType, name: str, shown: str) -> Callable[..., object]:
    with contextlib.suppress(AttributeError):
        factory: Callable[..., object] = attrgetter(name)(module)
        if callable(factory) and not isinstance(factory, nn.Module):
            return factory
    classes = [
        key
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, nn.Module)
    ]
    raise ExportError(
        f"{shown} has no class or function {quoted(name)}. "
        f"Its modules are: {', '.join(classes[:12]) or 'none'}."
    )
