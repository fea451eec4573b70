"""AutoGluon's side of `benchmarks.tables`, for a Python that has it: python best_quality.py SECONDS

It reads train.parquet and test.parquet in the current folder, and writes answer.json. Without Ray, AutoGluon fits
one fold at a time, on every core.
"""

import json
import sys
import time
from importlib.metadata import version
from pathlib import Path

import fastai.tabular.all  # noqa: F401  AutoGluon would go on without the networks that it cannot import
import pandas as pd
from autogluon.tabular import TabularPredictor

if __name__ == "__main__":
    train, test, started = (
        pd.read_parquet("train.parquet"),
        pd.read_parquet("test.parquet"),
        time.perf_counter(),
    )
    kind = "binary" if train["label"].max() == 1 else "multiclass"
    predictor = TabularPredictor(
        "label", kind, "log_loss", "models", verbosity=1, learner_kwargs={"label_count_threshold": 1}
    )
    predictor.fit(train, presets="best_quality", time_limit=float(sys.argv[1]))
    answer = {
        "posteriors": predictor.predict_proba(test).sort_index(axis=1).to_numpy().tolist(),
        "seconds": time.perf_counter() - started,
        "networks": sum(name.startswith("NeuralNet") for name in predictor.model_names()),
        "models": predictor.leaderboard().set_index("model")["fit_time_marginal"].round(1).to_dict(),
        "version": version("autogluon.tabular"),
    }
    Path("answer.json").write_text(json.dumps(answer))
