"""`wrap`, held to the answers of the scikit-learn and torch models that were exported."""

import json
import warnings
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from click.testing import CliRunner
from onnx import helper
from onnxruntime import InferenceSession, quantization
from PIL import Image
from scipy.special import expit, softmax
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import SVC

import distclass
from distclass.cli.commands import cli
from tests.images.networks import onnx_model, save_onnx
from tests.samples import blobs, cases, posteriors, read

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings(
    "ignore:A wrapped model knows no training", "ignore:The model does not know"
)
COLUMNS, NAMES = ["u", "v", "w"], np.array(["zebra", "ant", "bee"])


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(count=90, classes=3, seed=0):
    X, y = blobs(count, 3, classes, seed, spread=1)
    return pd.DataFrame(X.astype(np.float32), columns=COLUMNS), NAMES[y]


def exported(estimator, X, file="own.onnx", zipmap=True):
    options = {} if zipmap else {"zipmap": False}
    return save_onnx(file, to_onnx(estimator, X[:1], options=options, target_opset={"": 17, "ai.onnx.ml": 3}))


def wrapped(estimator, X, model="model", zipmap=True, **options):
    how = {"classes": list(estimator.classes_), "columns": COLUMNS, "overwrite": True} | options
    distclass.wrap(exported(estimator, X.to_numpy(), zipmap=zipmap), model, **how)
    return distclass.load_model(model)


def network(shape, width, *after, seed=0):
    """A linear layer on a table, or on a picture's mean colours, and then some operators. Also gives its weights."""
    weights = np.random.default_rng(seed).normal(0, 3, (3, width)).astype(np.float32)
    first = helper.make_node("ReduceMean", ["image"], ["x"], axes=[2, 3], keepdims=0)
    nodes = [first if len(shape) == 4 else helper.make_node("Relu", ["image"], ["x"])]
    nodes.append(helper.make_node("MatMul", ["x", "weights"], ["y0"]))
    nodes += [helper.make_node(name, [f"y{at}"], [f"y{at + 1}"]) for at, name in enumerate(after)]
    return onnx_model(nodes, shape, [f"y{len(after)}"], {"weights": weights}), weights


def write_pictures(folder, count=12, side=8):
    colours = np.random.default_rng(0).integers(0, 256, (count, 3), np.uint8)
    Path(folder).mkdir()
    for row, colour in enumerate(colours):
        Image.new("RGB", (side, side), tuple(colour)).save(f"{folder}/{row:02}.png")
    return colours / 255


def test_a_pipeline_gives_its_own_posteriors_whatever_the_order_of_columns_and_classes():
    (X, y), new = rows(), rows(seed=1)[0]
    own = make_pipeline(StandardScaler(), LogisticRegression()).fit(X.to_numpy(), y)
    exported(own, X.to_numpy())
    done = CliRunner().invoke(
        cli, ["wrap", "own.onnx", "model", "--classes", "zebra,ant,bee", "--columns", "u,v,w"]
    )
    assert "knows no training rows" in done.stdout
    Path("own.onnx").unlink()
    result = distclass.predict("model", new[COLUMNS[::-1]].assign(other="x"), "out")
    np.testing.assert_allclose(posteriors("out"), own.predict_proba(new.to_numpy()), atol=1e-5)
    assert read("out")["label"].tolist() == own.predict(new.to_numpy()).tolist()
    assert (result["failed"], distclass.inspect("model", verify=True)["model_id"]) == (0, result["model_id"])


@slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        RandomForestClassifier(10, random_state=0),
        GaussianNB(),
        KNeighborsClassifier(),
        MLPClassifier((5,), random_state=0),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_skl2onnx_exports(estimator, classes, zipmap):
    (X, y), new = rows(classes=classes), rows(2500, seed=1)[0]
    for labels in (y, np.unique_inverse(y)[1] * 5 + 1):
        estimator.fit(X.to_numpy(), labels)
        model = wrapped(estimator, X, zipmap=zipmap, classes=[str(each) for each in estimator.classes_[::-1]])
        assert model.classes == estimator.classes_.tolist()
        np.testing.assert_allclose(
            model.predict_proba(new), estimator.predict_proba(new.to_numpy()), atol=1e-4
        )


@slow
def test_numbered_classes_take_names_in_order_and_named_ones_take_no_others():
    X, y = rows(classes=2)
    own = LogisticRegression().fit(X.to_numpy(), y == "ant")
    assert (
        wrapped(own.fit(X.to_numpy(), (y == "ant") * 1), X, classes="zebra,ant").predict(X) == y
    ).mean() > 0.8
    with pytest.raises(distclass.InputError, match="has the classes 'ant', 'zebra'"):
        wrapped(own.fit(X.to_numpy(), y), X, classes="well,ill")
    with pytest.raises(distclass.InputError, match="has the classes"):
        wrapped(own.fit(X.to_numpy(), (y == "ant") + 1), X, classes="0,1")


@slow
@pytest.mark.parametrize("unknown", ["ignore", "error"])
def test_a_pipeline_of_a_frame_takes_its_columns_by_name_with_text_gaps_and_whole_numbers(
    unknown, two_workers
):
    def table(seed):
        found = cases(seed=seed).drop(columns="id").dropna(subset="shape").reset_index(drop=True)
        return found.assign(age=found["age"].round().astype(int))

    X, new = table(0).drop(columns="label"), table(1).drop(columns="label")
    columns = make_column_transformer(
        (SimpleImputer(), ["size", "density"]),
        (OneHotEncoder(handle_unknown=unknown), ["shape"]),
        ("passthrough", ["age"]),
    )
    own = make_pipeline(columns, LogisticRegression()).fit(X, table(0)["label"])
    distclass.wrap(
        exported(own, X.astype({"size": "float32", "density": "float32"})), "model", classes="a,b,c"
    )
    expected, new["age"] = own.predict_proba(new), new["age"].astype(float)
    new.loc[3, "age"], new.loc[4, "age"], new.loc[5, "shape"] = 0.5, np.nan, "square"
    expected[3:5] = np.nan
    expected[5] = own.predict_proba(new[5:6]) if unknown == "ignore" else np.nan
    new.to_csv("new.csv", index=False)
    with pytest.warns(distclass.DistclassWarning):
        result = distclass.predict("model", "new.csv", "out", client=two_workers)
    np.testing.assert_allclose(posteriors("out"), expected, atol=1e-4)
    assert (
        result["failed"]
        == read("out")["error"].str.contains("cannot score").sum()
        == 2 + (unknown == "error")
    )


@slow
@pytest.mark.parametrize("shape", [["n", 3], [1, 3], [4, 3], ["n", 3, 8, 8], [4, 3, 8, 8]], ids=str)
@pytest.mark.parametrize(
    ("width", "after"), [(3, ""), (3, "Softmax"), (3, "LogSoftmax"), (1, ""), (1, "Sigmoid Flatten")]
)
def test_logits_get_a_softmax_and_probabilities_do_not(shape, width, after):
    model, weights = network(shape, width, *after.split())
    X = write_pictures("images", 7)
    how = {"settings": {"onnx.mean": 0.5, "onnx.std": 0.5}} if len(shape) == 4 else {}
    distclass.wrap(save_onnx("own.onnx", model), "model", classes=NAMES[: max(2, width)], **how)
    logits = (2 * X - 1 if how else X) @ weights
    expected = softmax(logits, axis=1) if width == 3 else np.hstack([expit(-logits), expit(logits)])
    found = distclass.load_model("model").predict_frame("images" if how else X)
    np.testing.assert_allclose(found[[f"p_{name}" for name in NAMES[: max(2, width)]]], expected, atol=1e-5)


@slow
@pytest.mark.parametrize("logits", [[1, -3], [1.5, -0.5]])
def test_logits_that_happen_to_look_like_probabilities_stay_logits(logits):
    weights = np.float32([logits, [0, 0], [0, 0]])
    model = onnx_model([helper.make_node("MatMul", ["image", "w"], ["y"])], ["n", 3], ["y"], {"w": weights})
    distclass.wrap(save_onnx("own.onnx", model), "model", classes="a,b")
    assert distclass.load_model("model").predict_proba([[1, 1, 1]])[0] == pytest.approx(softmax(logits))


@slow
def test_a_gap_that_a_network_would_swallow_fails_its_row():
    distclass.wrap(save_onnx("own.onnx", network(["n", 3], 2)[0]), "model", classes="a,b")
    with pytest.warns(distclass.DistclassWarning):
        found = distclass.load_model("model").predict_frame([[1, 2, 3], [1, np.nan, 3]])
    assert found["label"].isna().tolist() == found["error"].notna().tolist() == [False, True]


@slow
def test_the_scores_are_found_beside_other_outputs_unless_two_disagree():
    model, weights = network(["n", 3, 8, 8], 2, "Neg", "Softmax")
    for outputs, is_clear in [(["x", "y1", "y2"], True), (["y0", "y2"], False)]:
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        if is_clear:
            distclass.wrap(save_onnx("own.onnx", model), "model", classes="a,b")
        else:
            with pytest.raises(distclass.InputError, match="one output"):
                distclass.wrap(save_onnx("own.onnx", model), "other", classes="a,b")
    expected = softmax(-write_pictures("images") @ weights, axis=1)
    np.testing.assert_allclose(distclass.load_model("model").predict_proba("images"), expected, atol=1e-5)


@slow
@pytest.mark.parametrize(
    ("estimator", "takes_gaps"),
    [(RandomForestClassifier(5, random_state=0), False), (HistGradientBoostingClassifier(max_iter=5), True)],
)
def test_trees_score_a_gap_only_if_the_file_has_their_rule_for_it(estimator, takes_gaps):
    X, y = rows(200)
    X.loc[::4, "u"] = np.nan
    expected = estimator.fit(X.to_numpy(), y).predict_proba(X.to_numpy())
    expected[::4] *= 1 if takes_gaps else np.nan
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_allclose(wrapped(estimator, X).predict_proba(X), expected, atol=1e-5)


@slow
def test_each_input_has_its_own_rule_for_gaps_and_its_own_name_and_categories_keep_their_spaces():
    X, y = rows()
    X["kind"] = np.where(y == "ant", " ?", " other")
    steps = [
        (SimpleImputer(), ["u"]),
        ("passthrough", ["v"]),
        (OneHotEncoder(handle_unknown="ignore"), ["kind"]),
    ]
    own = make_pipeline(make_column_transformer(*steps), KNeighborsClassifier()).fit(X, y)
    distclass.wrap(exported(own, X), "model", classes=NAMES, columns=X.columns[::-1])
    X.loc[0, "u"] = X.loc[1, "w"] = np.nan
    expected = own.predict_proba(X)
    X.loc[2, "v"] = expected[2] = np.nan
    with pytest.warns(distclass.DistclassWarning):
        np.testing.assert_allclose(distclass.load_model("model").predict_proba(X), expected, atol=1e-5)


@slow
@pytest.mark.parametrize(
    ("width", "after", "last", "expected"),
    [
        (1, "Sigmoid", "Mul", lambda z: expit(z) ** 2),
        (1, "", "Add", lambda z: expit(2 * z)),
        (1, "Squeeze", "Max", expit),
        (3, "Squeeze", "Max", lambda z: softmax(z, axis=1)),
        (3, "Softmax Log", "Max", lambda z: softmax(z, axis=1)),
        (3, "Sigmoid", "Max", None),
        (3, "Softmax", "Add", None),
    ],
)
def test_arithmetic_after_the_last_layer_does_not_hide_what_the_scores_are(width, after, last, expected):
    model, weights = network(["n", 3], width, *after.split())
    model.graph.node.append(helper.make_node(last, [model.graph.output[0].name] * 2, ["scores"]))
    model.graph.output[0].name, X = "scores", np.random.default_rng(0).random((5, 3))
    if expected is None:
        with pytest.raises(distclass.InputError, match="add up to 1"):
            distclass.wrap(save_onnx("own.onnx", model), "model", classes=range(3))
    else:
        distclass.wrap(save_onnx("own.onnx", model), "model", classes=range(max(2, width)))
        found = distclass.load_model("model").predict_proba(X)[:, -width:]
        np.testing.assert_allclose(found, expected(X @ weights), atol=1e-5)


def with_kinds(encoder, kinds):
    """Wrap a pipeline whose column `kind` tells the class. Its column `site` has 'None' as an ordinary category."""
    X, y = rows()
    X["kind"] = pd.Series(np.array(kinds, object)[np.unique_inverse(y)[1]], dtype=object)
    X["site"] = pd.Series(np.resize(["None", "north"], len(X)), dtype=object)
    steps = (encoder, ["kind"]), (OneHotEncoder(handle_unknown="ignore"), ["site"]), ("passthrough", ["u"])
    own = make_pipeline(make_column_transformer(*steps), LogisticRegression()).fit(X, y)
    distclass.wrap(exported(own, X.fillna("")), "model", classes=NAMES)
    return own, X


@slow
@pytest.mark.filterwarnings("ignore:Column '(kind|site)' has categories")
@pytest.mark.parametrize(
    ("encoder", "gap"),
    [
        (OneHotEncoder(handle_unknown="ignore"), np.nan),
        (OneHotEncoder(handle_unknown="ignore"), None),
        (OneHotEncoder(handle_unknown="ignore"), ""),
        (
            make_pipeline(
                SimpleImputer(missing_values="", strategy="most_frequent"),
                OneHotEncoder(handle_unknown="ignore"),
            ),
            "",
        ),
        (OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), ""),
    ],
)
def test_a_gap_and_an_unknown_category_are_each_scored_as_the_pipeline_scores_them(encoder, gap):
    own, X = with_kinds(encoder, ["left", "right", gap])
    X.loc[0, "kind"], X.loc[1, "kind"], X.loc[2, "site"], X.loc[3, "site"] = "new", "north", "left", gap
    X.to_csv("new.csv", index=False)
    distclass.ingest("new.csv", "store")
    for data in (X, "new.csv", "store"):
        np.testing.assert_allclose(
            distclass.load_model("model").predict_proba(data), own.predict_proba(X), atol=1e-5
        )


@slow
@pytest.mark.parametrize(("kinds", "new"), [(["left", "right", "both"], "north"), ([1, 2, 5], 7)])
def test_what_an_ordinal_encoder_refuses_fails_its_row(kinds, new):
    X, y = rows()
    X = pd.DataFrame(
        {"kind": np.array(kinds)[np.unique_inverse(y)[1]], "site": np.resize([new, kinds[0]], 90)}
    )
    filled = [SimpleImputer(missing_values="", strategy="constant", fill_value="x")] * (new == "north")
    steps = make_column_transformer((make_pipeline(*filled, OrdinalEncoder()), ["kind", "site"]))
    own = make_pipeline(steps, LogisticRegression()).fit(X, y)
    distclass.wrap(exported(own, X), "model", classes=NAMES)
    expected = own.predict_proba(X)
    X.loc[0, "kind"], X.loc[1, "kind"], expected[:2] = new, None, np.nan
    with pytest.warns(distclass.DistclassWarning):
        np.testing.assert_allclose(distclass.load_model("model").predict_proba(X), expected, atol=1e-5)


@slow
@pytest.mark.parametrize("code", [-1, -2])
def test_an_ordinal_encoder_tells_a_learnt_gap_from_an_unknown_category(code):
    own, X = with_kinds(OrdinalEncoder(encoded_missing_value=code), ["left", "right", np.nan])
    expected = own.predict_proba(X)
    X.loc[0, "kind"], expected[0] = "new", np.nan
    with pytest.warns(distclass.DistclassWarning):
        np.testing.assert_allclose(distclass.load_model("model").predict_proba(X), expected, atol=1e-5)


@slow
def test_a_gap_fails_its_row_where_none_may_be_a_word():
    own, X = with_kinds(OneHotEncoder(handle_unknown="ignore"), ["Mild", "Moderate", "None"])
    expected = own.predict_proba(X)
    X.loc[0, "kind"], expected[0] = None, np.nan
    with pytest.warns(distclass.DistclassWarning):
        np.testing.assert_allclose(distclass.load_model("model").predict_proba(X), expected, atol=1e-5)


@slow
@pytest.mark.filterwarnings("ignore:.*(may be codes|makes a gap)")
@pytest.mark.parametrize("kinds", [["True", "False", "True"], ["01", "2", "?"]])
def test_a_store_must_hold_text_as_categories(kinds):
    own, X = with_kinds(OneHotEncoder(handle_unknown="ignore"), kinds)
    X.to_csv("new.csv", index=False)
    distclass.ingest("new.csv", "numbers")
    distclass.ingest("new.csv", "store", categorical="kind")
    model = distclass.load_model("model")
    with pytest.raises(distclass.InputError, match="--categorical 'kind'"):
        model.predict_proba("numbers")
    np.testing.assert_allclose(model.predict_proba("store"), own.predict_proba(X), atol=1e-5)


@slow
def test_columns_that_the_file_does_not_use_are_not_read():
    X, y = rows(12_000)
    X = X.assign(name=[f"case {row}" for row in range(len(X))], visits=1)[["name", "u", "visits", "v", "w"]]
    own = make_pipeline(make_column_transformer(("passthrough", ["w", "u"])), LogisticRegression()).fit(X, y)
    distclass.wrap(exported(own, X), "model", classes=NAMES, columns=X.columns)
    for data in (X.assign(visits=np.nan), X[["w", "u"]]):
        np.testing.assert_allclose(
            distclass.load_model("model").predict_proba(data), own.predict_proba(X), atol=1e-5
        )


@slow
def test_gaps_pass_a_selection_of_columns_on_their_way_to_an_imputer():
    X, y = rows()
    X.loc[::4, "w"], X["v"] = np.nan, np.float32(1)
    own = make_pipeline(StandardScaler(), VarianceThreshold(), SimpleImputer(), LogisticRegression())
    expected = own.fit(X.to_numpy(), y).predict_proba(X.to_numpy())
    np.testing.assert_allclose(wrapped(own, X).predict_proba(X), expected, atol=1e-5)


@slow
@pytest.mark.parametrize("word", ["?", "NA"])
def test_a_category_of_which_ingest_makes_gaps_is_restored(word):
    own, X = with_kinds(OneHotEncoder(handle_unknown="ignore"), ["left", "right", word])
    X.to_csv("new.csv", index=False)
    distclass.ingest("new.csv", "store")
    model = distclass.load_model("model")
    with pytest.warns(distclass.DistclassWarning, match="`ingest` makes a gap"):
        np.testing.assert_allclose(model.predict_proba("store"), own.predict_proba(X), atol=1e-5)
    X.loc[0, "kind"] = None
    np.testing.assert_allclose(model.predict_proba(X), own.predict_proba(X), atol=1e-5)


@slow
def test_an_imputer_covers_only_its_own_columns_of_a_matrix():
    X, y = rows()
    steps = make_column_transformer(
        (SimpleImputer(), [2]), (SimpleImputer(missing_values=0.0), [0]), ("passthrough", [1])
    )
    own = make_pipeline(steps, RandomForestClassifier(5, random_state=0))
    own.fit(X.to_numpy(), y)
    X.loc[0, "w"] = np.nan
    expected = own.predict_proba(X.to_numpy())
    X.loc[1, "u"] = X.loc[2, "v"] = expected[1:3] = np.nan
    with pytest.warns(distclass.DistclassWarning):
        np.testing.assert_allclose(wrapped(own, X).predict_proba(X), expected, atol=1e-5)


@slow
@pytest.mark.parametrize(
    ("names", "given"),
    [
        ("first (u),2nd size,w", "w,2nd size,first (u)"),
        ("first (u),2nd size,w", "2nd size,age,w"),
        ("% fat,# fat,w", "% fat,# fat,w"),
        ("a.b,a_b,w", "a.b,a_b,w"),
        ("x,_x,w", "w,_x,x"),
    ],
)
def test_columns_find_the_inputs_that_skl2onnx_renamed(names, given):
    X, y = rows()
    X.columns = names.split(",")
    own = make_pipeline(make_column_transformer((StandardScaler(), [0, 1, 2])), LogisticRegression()).fit(
        X, y
    )
    distclass.wrap(exported(own, X), "model", classes=NAMES, columns=given)
    found = distclass.load_model("model").predict_proba(X.assign(age=X.iloc[:, 0]))
    np.testing.assert_allclose(found, own.predict_proba(X), atol=1e-5)


@slow
def test_a_model_of_zeros_and_ones_passes_its_trial():
    X, y = rows()
    X = (X.median() < X).astype(np.int64)
    own = CategoricalNB().fit(X.to_numpy(), y)
    np.testing.assert_allclose(wrapped(own, X).predict_proba(X), own.predict_proba(X.to_numpy()), atol=1e-5)


@slow
@pytest.mark.parametrize("form", ["QOperator", "QDQ"])
@pytest.mark.parametrize(("width", "last"), [(1, "Sigmoid"), (7, "Softmax")])
def test_quantised_probabilities_stay_probabilities(form, width, last):
    X = np.random.default_rng(0).random((200, 3), np.float32) / 2

    class Sample(quantization.CalibrationDataReader):
        batches = iter([{"image": X}])

        def get_next(self):
            return next(self.batches, None)

    save_onnx("exact.onnx", network(["n", 3], width, last)[0])
    quantization.quantize_static(
        "exact.onnx",
        "own.onnx",
        Sample(),
        quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
    )
    distclass.wrap("own.onnx", "model", classes=range(max(2, width)))
    [expected] = InferenceSession("own.onnx").run(None, {"image": X})
    np.testing.assert_allclose(
        distclass.load_model("model").predict_proba(X)[:, -width:], expected, atol=0.015
    )


@slow
def test_a_network_of_pictures_that_names_its_classes_has_their_order():
    model, weights = network(["n", 3, 8, 8], 2, "Softmax")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 0]), "classes"))
    model.graph.node.append(helper.make_node("ArgMax", ["y1"], ["best"], axis=1))
    model.graph.node.append(
        helper.make_node("ArrayFeatureExtractor", ["classes", "best"], ["label"], domain="ai.onnx.ml")
    )
    model.graph.output.append(onnx.ValueInfoProto(name="label"))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    distclass.wrap(save_onnx("own.onnx", model), "model", classes="0,1")
    expected = softmax(write_pictures("images") @ weights, axis=1)[:, ::-1]
    np.testing.assert_allclose(distclass.load_model("model").predict_proba("images"), expected, atol=1e-5)


def _of_text():
    own = make_pipeline(CountVectorizer(), LogisticRegression()).fit(["no mass", "dense mass"], [0, 1])
    return to_onnx(
        own, initial_types=[("text", StringTensorType([None, 1]))], options={CountVectorizer: {"locale": "C"}}
    )


def _map():
    kernel = {"kernel": np.ones((2, 3, 1, 1), np.float32)}
    return onnx_model(
        [helper.make_node("Conv", ["image", "kernel"], ["mask"])], [1, 3, 8, 8], ["mask"], kernel
    )


def _of(estimator, labels):
    X = rows()[0].to_numpy()
    return to_onnx(estimator.fit(X, labels), X[:1], target_opset=17)


@slow
@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: network(["n", 3, 8, 8], 5)[0], r"'y0' in the shape \[1, 5\], and --classes names 2"),
        (lambda: network(["n", 3], 5)[0], r"'y0' in the shape \[1, 5\]"),
        (lambda: network(["n", 3], 2, "Sigmoid")[0], r"\[1, 2\].*add up to 1"),
        (lambda: network(["n", 3], 1, "Tanh")[0], r"\[1, 1\]"),
        (lambda: network(["n", 3], 2, "RandomNormalLike")[0], "varying scores"),
        (lambda: network(["n", 3, 8, 8], 2, "RandomNormalLike")[0], "is random"),
        (lambda: network(["n", "any"], 2)[0], "fixed width"),
        (lambda: network(["n", 4], 2)[0], "cannot be loaded|fails on"),
        (_of_text, "free text"),
        (_map, r"'mask' in the shape \[1, 2, 8, 8\]"),
        (lambda: _of(LinearRegression(), np.arange(90)), r"in the shape \[1, 1\]"),
        (lambda: _of(SVC(), np.arange(90) % 2), r"in the shape \[1, 2\].*predict_proba"),
        (lambda: _of(LogisticRegression(), np.arange(90) % 3), r"in the shape \[1, 3\]"),
    ],
)
def test_what_is_no_score_for_each_class_is_refused_with_its_shape(make, said):
    with pytest.raises(distclass.InputError, match=said):
        distclass.wrap(save_onnx("own.onnx", make()), "model", classes="0,1")
    assert [path.name for path in Path().iterdir()] == ["own.onnx"]


@slow
def test_bad_options_and_files_are_refused_and_idle_ones_named():
    save_onnx("own.onnx", network(["n", 3], 2)[0])
    Path("text.onnx").write_text("no network")
    for file, options, said in [
        ("own.onnx", {}, "--classes should name 2"),
        ("own.onnx", {"classes": "a,a"}, "each once"),
        ("own.onnx", {"classes": "a,b", "columns": "u,v"}, "takes 3 columns"),
        ("own.onnx", {"classes": "a,b", "columns": "u,v,v"}, "each once"),
        ("own.onnx", {"classes": "a,b", "positive": "c"}, "--positive"),
        ("text.onnx", {"classes": "a,b"}, "no ONNX file"),
        ("absent.onnx", {"classes": "a,b"}, "not a file"),
    ]:
        with pytest.raises(distclass.InputError, match=said):
            distclass.wrap(file, "model", **options)
    for key, value in {"onnx.mean": 1, "onnx.model": "other.onnx"}.items():
        with pytest.warns(distclass.DistclassWarning, match=f"{key} has no effect"):
            distclass.wrap("own.onnx", key, classes="a,b", settings={key: value})


@slow
def test_validate_measures_it_and_says_what_it_cannot_know():
    (X, y), (new, truth) = rows(classes=2), rows(60, 2, seed=1)
    own = LogisticRegression().fit(X.to_numpy(), y)
    wrapped(own, X, positive="ant")
    result = distclass.validate(
        "model", new[1:], "report", y=truth[1:], prevalence=0.1, importance=True, explain=True
    )
    assert result["fused"]["accuracy"] == pytest.approx(own.score(new[1:].to_numpy(), truth[1:]))
    assert (result["known"], result["positive"], result["baseline"]["label"]) == (None, "ant", "ant")
    page = Path("report/report.html").read_text()
    assert all(text in page for text in ("trained elsewhere", "does not know its training cases"))
    assert not any(text in page for text in ("Bayes", "trained on 0", "grid of settings"))
    scored = distclass.predict("model", new, "out", y=truth)
    assert scored["known"] is scored["unfamiliar"] is None
    new.loc[3, "u"] = np.nan
    lost = distclass.validate("model", new, "gaps", y=truth, importance=True)["importance"]["columns"]
    assert max(each["log_loss"] for each in lost.values()) > 0.05


@slow
def test_explain_replaces_by_the_medians_of_all_the_data():
    X, y = rows(101, classes=2)
    own = LogisticRegression().fit(X.to_numpy(), y)
    wrapped(own, X)
    X.assign(id=range(101)).to_parquet("all.parquet")
    found = pd.read_parquet(distclass.explain("model", "all.parquet", "why", where="id=7")["explanations"])
    sign = np.sign(own.decision_function(X.to_numpy()[7:8]))
    expected = sign * own.coef_[0] * (X.loc[7] - X.median())
    np.testing.assert_allclose(found.set_index("part")["effect"][COLUMNS], expected, atol=1e-3)
    with pytest.warns(distclass.DistclassWarning, match="too few rows"):
        distclass.explain("model", X[:1], "one")


@slow
def test_explain_replaces_a_category_by_the_commonest():
    own, X = with_kinds(OneHotEncoder(), ["a", "m", "z"])
    X["kind"] = np.repeat(["m", "a", "z"], [6, 40, 44])
    found = pd.read_parquet(distclass.explain("model", X, "why", limit=1)["explanations"]).set_index("part")
    whole, replaced = (own.predict_proba(X[:1].assign(kind=kind))[0] for kind in "mz")
    odds = [np.log(each[whole.argmax()] / (1 - each[whole.argmax()])) for each in (whole, replaced)]
    assert found["effect"]["kind"] == pytest.approx(odds[0] - odds[1], abs=1e-3)


@slow
def test_an_answer_too_sure_for_float32_has_no_effect_of_the_wrong_sign():
    X, y = rows(101, classes=2)
    own = GaussianNB().fit(X.to_numpy(), y)
    wrapped(own, X)
    X[:20] *= np.linspace(2, 40, 20, dtype=np.float32)[:, None]
    found = pd.read_parquet(distclass.explain("model", X.assign(id=range(101)), "why")["explanations"])
    assert (distclass.load_model("model").predict_proba(X[:20]) == 0).any()
    for row, label, part, effect in found[["id", "label", "part", "effect"]].to_numpy():
        pair = X.loc[[int(row)] * 2].to_numpy(copy=True)
        pair[1, COLUMNS.index(part)] = X[part].median()
        odds = own.predict_joint_log_proba(pair) @ np.where(own.classes_ == label, 1, -1)
        true = odds[0] - odds[1]
        assert min(0, true) - 0.5 < effect < max(0, true) + 0.5


@slow
def test_run_swaps_one_wrapped_model_for_another_and_its_gates_hold():
    (X, y), (new, truth) = rows(300), rows(300, seed=1)
    new.assign(id=range(300), label=truth).to_csv("new.csv", index=False)
    Path("job.toml").write_text(
        '[validate]\nmodel = "model"\ndata = "new.csv"\nreport = "report"\n'
        '[predict]\nmodel = "model"\ndata = "new.csv"\noutput = "scores"\n'
    )
    wrapped(LogisticRegression().fit(X.to_numpy(), y), X)
    first = distclass.run("job.toml")
    assert (first["drifted"], first["new_shares"], first["gates"]["max_unfamiliar"]["limit"]) == (
        None,
        None,
        None,
    )
    assert first["unfamiliar"] is None
    assert "knows no training rows" in Path(first["report"]).read_text()
    assert distclass.run("job.toml")["scored"] == 0
    wrapped(LogisticRegression().fit(X.to_numpy(), np.roll(y, 1)), X)
    with pytest.raises(distclass.DistclassError, match=r"max_changed.*worse_model"):
        distclass.run("job.toml")
    assert json.loads(Path("scores/latest.json").read_text())["model_id"] == first["model_id"]
    own = GaussianNB().fit(X.to_numpy(), y)
    wrapped(own, X)
    last = distclass.run("job.toml")
    np.testing.assert_allclose(posteriors(last["predictions"]), own.predict_proba(new.to_numpy()), atol=1e-4)
    assert distclass.diff(first["predictions"], "scores")["changed"] == last["changed"] > 0


@slow
def test_a_job_on_pictures_swaps_networks_and_explain_draws_their_maps():
    colours = write_pictures("images", 40)
    Path("job.toml").write_text('[predict]\nmodel = "model"\ndata = "images"\noutput = "scores"\n')
    model, weights = network(["n", 3, 8, 8], 2)
    how = {"overwrite": True, "settings": {"onnx.mean": 0.5}}
    distclass.wrap(save_onnx("own.onnx", model), "model", classes="a,b", **how)
    first = distclass.run("job.toml")
    np.testing.assert_allclose(
        posteriors(first["predictions"]), softmax((colours - 0.5) @ weights, axis=1), atol=1e-5
    )
    assert len(pd.read_parquet(distclass.explain("model", "images", "why", limit=2)["explanations"])) == 98
    distclass.wrap("own.onnx", "model", classes="b,a", **how)
    with pytest.raises(distclass.DistclassError, match="40 of 40 rows changed"):
        distclass.run("job.toml")
    distclass.wrap(
        save_onnx("own.onnx", network(["n", 3, 8, 8], 2, "Softmax")[0]), "model", classes="a,b", **how
    )
    last = distclass.run("job.toml")
    assert (last["published"], last["extracted"], last["changed"]) == (True, 40, 0)
    assert last["model_id"] != first["model_id"]
