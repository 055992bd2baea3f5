"""Quix Streams with a model per key in its state store. It runs in the peers' own environment.

It keeps Quix's default guarantee, at least once, and commits every second as olstream does.
Usage: quix.py river|numpy BROKERS GROUP INPUT OUTPUT FEATURES
"""

import pickle
import sys

import numpy as np
import textbook
from quixstreams import Application
from river.linear_model import BayesianLinearRegression

kind, brokers, group, source, sink, features = sys.argv[1:]
FIELDS = [f"x{index}" for index in range(int(features))]
TERMS = 1 + len(FIELDS)


def with_river(row, state):
    # A River model has no serial form but pickle. The bytes never leave this throwaway broker.
    saved = state.get_bytes("model")
    model = pickle.loads(saved) if saved else BayesianLinearRegression(alpha=1e-6)
    model.learn_one({"Intercept": 1.0} | {field: row[field] for field in FIELDS}, row["y"])
    state.set_bytes("model", pickle.dumps(model))
    model._ensure_m()  # it has no public view of its coefficients
    return {"beta": model._m_arr[:TERMS].tolist()}


def with_numpy(row, state):
    saved = state.get_bytes("model")
    model = np.frombuffer(saved).reshape(-1, TERMS).copy() if saved else textbook.start(TERMS)
    beta = textbook.update(model, np.array([1.0, *[row[field] for field in FIELDS]]), row["y"])
    state.set_bytes("model", model.tobytes())
    return {"beta": beta.tolist()}


app = Application(
    brokers,
    consumer_group=group,
    auto_offset_reset="earliest",
    commit_interval=1.0,
    consumer_extra_config={"fetch.queue.backoff.ms": 10},
    loglevel="WARNING",
)
fit = {"river": with_river, "numpy": with_numpy}[kind]
app.dataframe(app.topic(source)).apply(fit, stateful=True).to_topic(app.topic(sink))
app.run()
