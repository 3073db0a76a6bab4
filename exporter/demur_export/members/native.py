"""Recognises a model in its library's own form, and says how to turn it into ONNX."""

from pathlib import Path

from demur.errors import ExportError

_TOOLS = """\
import onnxmltools
from onnxmltools.convert.common.data_types import FloatTensorType
"""
_SAVE = 'onnxmltools.utils.save_model(graph, "member.onnx")'
# By package: its name, what to install, how to load {file}, and how to convert `model`.
_LIBRARIES = {
    "lightgbm": (
        "LightGBM",
        "onnxmltools",
        "import lightgbm\nmodel = lightgbm.Booster(model_file={file})",
        f"""{_TOOLS}booster = getattr(model, "booster_", model)
inputs = [("x", FloatTensorType([None, booster.num_feature()]))]
graph = onnxmltools.convert_lightgbm(model, initial_types=inputs)
{_SAVE}""",
    ),
    "xgboost": (
        "XGBoost",
        "onnxmltools",
        "import xgboost\nmodel = xgboost.Booster(model_file={file})",
        f"""{_TOOLS}booster = model.get_booster() if hasattr(model, "get_booster") else model
booster.feature_names = None
inputs = [("x", FloatTensorType([None, booster.num_features()]))]
graph = onnxmltools.convert_xgboost(model, initial_types=inputs)
{_SAVE}""",
    ),
    "catboost": (
        "CatBoost",
        "catboost",
        "import catboost\nmodel = catboost.CatBoost().load_model({file})",
        'model.save_model("member.onnx", format="onnx")',
    ),
    "sklearn": (
        "scikit-learn",
        "skl2onnx",
        "",
        """import pathlib, skl2onnx
graph = skl2onnx.to_onnx(model, rows[:1])  # the training rows, with numbers as float32
pathlib.Path("member.onnx").write_bytes(graph.SerializeToString())""",
    ),
}
_STARTS = {
    "lightgbm": (b"tree\nversion", b"tree\r\nversion"),
    "xgboost": (b'{"learner"', b"{L\0", b"binf"),
    "catboost": (b"CBM1",),
}
_TORCH_PICKLE = b"\x80\x02\x8a\nl\xfc\x9c"
_UNPICKLE = "import joblib\nmodel = joblib.load({file})  # which runs code, so only if you trust it"


def refuse_native(given: object, index: int) -> None:
    if isinstance(given, Path):
        label, (package, loading) = given.name, _of_file(given)
        loading = loading.format(file=repr(str(given)))
    else:
        packages = [it.__module__.partition(".")[0] for it in type(given).__mro__]
        label, loading = f"member {index}", ""
        package = next((it for it in packages if it in _LIBRARIES), None)
    if package:
        name, needed, _, converting = _LIBRARIES[package]
        lines = "\n".join(filter(None, [loading, converting]))
        raise ExportError(
            f"{label} is a {name} model, which Demur takes as ONNX. With {needed} installed, run "
            f"these lines for each member, and export the .onnx files:\n\n{lines}"
        )


def _of_file(path: Path) -> tuple[str | None, str]:
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError:
        return None, ""  # which loading reports
    for package, starts in _STARTS.items():
        if start.startswith(starts):
            return package, _LIBRARIES[package][2]
    pickled = start.startswith(b"\x80") and not start.startswith(_TORCH_PICKLE)
    named = [it for it in _LIBRARIES if pickled and it.encode() in start]
    return min(named, key=lambda it: start.index(it.encode()), default=None), _UNPICKLE
