"""Recognises a model in its library's own form, and says how to turn it into ONNX."""

from dataclasses import dataclass
from pathlib import Path

from demur.errors import ExportError

_TOOLS = """\
import onnxmltools
from onnxmltools.convert.common.data_types import FloatTensorType
inputs = [("x", FloatTensorType([None, rows.shape[1]]))]
"""
_SAVE = 'onnxmltools.utils.save_model(graph, "member.onnx")'
# CatBoost writes a mean and the logarithm of a spread as if they were the scores of two classes.
_WITH_VARIANCE = """\
if model.get_all_params()["loss_function"] == "RMSEWithUncertainty":  # for `head="mean,variance"`
    import onnx, onnx.parser
    saved = onnx.load("member.onnx").graph
    graph = onnx.parser.parse_model(f'''<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]>
        member (float[N, {rows.shape[1]}] x) => (float[N, 2] y) <bool[2] is_mean = {{1, 0}}> {{
            raw = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 2> (x)
            doubled = Add(raw, raw)  variance = Exp(doubled)  y = Where(is_mean, raw, variance)
        }}''')
    for setting in saved.node[0].attribute:
        if setting.name.startswith(("nodes_", "class_", "base_values")):
            setting.name = setting.name.replace("class_", "target_")
            graph.graph.node[0].attribute.append(setting)
    onnx.save(graph, "member.onnx")"""


@dataclass(frozen=True)
class _Library:
    """The lines of Python that turn one library's model into an ONNX file."""

    name: str
    to_install: str
    loading: str  # loads {file} as `model`
    converting: str  # saves `model` as member.onnx


_LIBRARIES = {
    "lightgbm": _Library(
        name="LightGBM",
        to_install="onnxmltools",
        loading="import lightgbm\nmodel = lightgbm.Booster(model_file={file})",
        converting=f"""{_TOOLS}\
assert not getattr(model, "booster_", model).pandas_categorical, (
    "LightGBM learnt the codes of a pandas category, and not its values. "
    "Train it on plain numbers, and name that column in categorical_feature."
)
graph = onnxmltools.convert_lightgbm(model, initial_types=inputs)
{_SAVE}""",
    ),
    "xgboost": _Library(
        name="XGBoost",
        to_install="onnxmltools",
        loading="""import xgboost
model = xgboost.Booster(model_file={file})
model = model[: int(model.attr("best_iteration") or model.num_boosted_rounds() - 1) + 1]""",
        converting=f"""{_TOOLS}import copy
nameless = copy.deepcopy(model)
getattr(nameless, "get_booster", lambda: nameless)().feature_names = None
graph = onnxmltools.convert_xgboost(nameless, initial_types=inputs)
{_SAVE}""",
    ),
    "catboost": _Library(
        name="CatBoost",
        to_install="catboost",
        loading="""import catboost
model = catboost.CatBoost().load_model({file})
model = (catboost.to_classifier if len(model.classes_) else catboost.to_regressor)(model)""",
        converting=f'model.save_model("member.onnx", format="onnx")\n{_WITH_VARIANCE}',
    ),
    "sklearn": _Library(
        name="scikit-learn",
        to_install="skl2onnx",
        loading="",  # it has no format of its own, and is pickled
        converting="""import pathlib, skl2onnx
graph = skl2onnx.to_onnx(model, rows[:1])  # a data frame only if it picks columns by name
pathlib.Path("member.onnx").write_bytes(graph.SerializeToString())""",
    ),
}
# Converters ignore some of a model's settings in silence, and export sees only their result.
_COMPARE = """\
import os
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime, pandas
onnxruntime.set_default_logger_severity(3)
session = onnxruntime.InferenceSession("member.onnx")
names = [value.name for value in session.get_inputs()]
by_column = len(names) > 1
parts = [rows[[c]].to_numpy() for c in rows] if by_column else [numpy.asarray(rows, "float32")]
converted = pandas.DataFrame(session.run(None, dict(zip(names, parts)))[-1]).to_numpy()
ways = [way for way in ("predict_proba", "inplace_predict", "predict") if hasattr(model, way)]
predict = getattr(model, ways[0])
expected = numpy.reshape(predict(rows), (len(rows), -1))
off = abs(converted.reshape(len(rows), -1)[:, -expected.shape[1] :] - expected).max(axis=0)
assert (off <= 1e-3 * expected.std(axis=0)).all(), "The conversion changed the answers.\""""

# How each library's own files begin.
_STARTS = {
    "lightgbm": (b"tree\nversion", b"tree\r\nversion"),
    "xgboost": (b'{"learner"', b"{L\0", b"binf"),
    "catboost": (b"CBM1",),
}
_TORCH_PICKLE = b"\x80\x02\x8a\nl\xfc\x9c"
_UNPICKLE = "import joblib\nmodel = joblib.load({file})  # which runs code, so only if you trust it"


def refuse_native(given: object, index: int) -> None:
    """Refuses a model or file of a known library, with the lines that convert it to ONNX."""
    if isinstance(given, Path):
        label = given.name
        package, loading = _recognise_file(given)
        loading = loading.format(file=repr(str(given)))
    else:
        label = f"member {index}"
        packages = [base.__module__.partition(".")[0] for base in type(given).__mro__]
        package = next((name for name in packages if name in _LIBRARIES), None)
        loading = ""
    if package:
        library = _LIBRARIES[package]
        lines = "\n".join(filter(None, [loading, library.converting, _COMPARE]))
        raise ExportError(
            f"{label} is a {library.name} model, which Demur takes as ONNX. With "
            f"{library.to_install} installed, and the training rows in `rows`, with numbers as "
            f"float32, run these lines for each member. Then export the .onnx files.\n\n{lines}"
        )


def _recognise_file(path: Path) -> tuple[str | None, str]:
    """Returns the package that wrote a file, if it is a known one, and the lines that load it."""
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError:
        return None, ""  # which loading reports
    for package, starts in _STARTS.items():
        if start.startswith(starts):
            return package, _LIBRARIES[package].loading
    pickled = start.startswith(b"\x80") and not start.startswith(_TORCH_PICKLE)
    named = [package for package in _LIBRARIES if pickled and package.encode() in start]
    return min(named, key=lambda package: start.index(package.encode()), default=None), _UNPICKLE
